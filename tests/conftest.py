import os

import pytest

from orchestrator.git.run import LOCAL_VARIABLES


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """Keeps every test, and every process it starts, out of the real home folder and the caller's repository."""
    home = tmp_path_factory.mktemp("home")
    (home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.test\n[init]\ndefaultBranch = main\n")
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name in LOCAL_VARIABLES or name.startswith("XDG_") or name == "CI":
                patch.delenv(name)
        patch.setenv("HOME", str(home))
        patch.setenv("ORCH_HOME", str(home / "orch"))
        patch.setenv("GIT_CONFIG_NOSYSTEM", "1")
        yield home
