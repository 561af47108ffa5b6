import os
import re
import signal

import pytest
from support.engines import CLEARED, NO_ENGINE
from support.trees import Tree, remove_all_of, remove_labelled

from orchestrator.git.run import LOCAL_VARIABLES

ENGINE_FIXTURES = {"notes", "plain_engine", "tls_engine", "connection"}
"""A test that uses one, directly or not, gets the marker `engine`. Any other that needs an engine carries it itself."""
CLEAN_UP_SECONDS = 30
SLOWEST_FOLDERS = {"safety", "projects", "agents", "runtime"}


def pytest_configure():
    # A shell's background job ignores SIGINT, and so would each process that it starts. A handler is not inherited.
    signal.signal(signal.SIGINT, signal.default_int_handler)
    if NO_ENGINE:
        os.environ.update(CLEARED, DOCKER_HOST="unix:///no-engine/this-test-needs-the-marker-engine.sock")


def pytest_itemcollected(item):
    if ENGINE_FIXTURES.intersection(item.fixturenames):
        item.add_marker("engine")


def pytest_collection_modifyitems(items):
    """The slowest files go first and those that need no engine last, so that the workers end together."""
    with_engine = {item.path for item in items if item.get_closest_marker("engine")}
    items.sort(key=lambda item: (item.path not in with_engine, item.path.parent.name not in SLOWEST_FOLDERS))


@pytest.hookimpl(wrapper=True)
def pytest_timeout_set_timer(settings):
    """Repeats the alarm, since a test that is out of time may go on to wait for the process that hangs."""
    is_set = yield
    if settings.method == "signal":
        signal.setitimer(signal.ITIMER_REAL, settings.timeout, CLEAN_UP_SECONDS)
    return is_set


@pytest.fixture(scope="session", autouse=True)
def private_home(tmp_path_factory):
    """Keeps every test, and every process it starts, out of the real home folder and the caller's repository."""
    home = tmp_path_factory.mktemp("home")
    (home / ".gitconfig").write_text("[user]\nname = Test\nemail = test@example.test\n[init]\ndefaultBranch = main\n")
    with pytest.MonkeyPatch.context() as patch:
        for name in list(os.environ):
            if name in LOCAL_VARIABLES or name.startswith("XDG_") or name in ("CI", "PYTEST_ADDOPTS"):
                patch.delenv(name)
        patch.setenv("HOME", str(home))
        patch.setenv("ORCH_HOME", str(home / "orch"))
        patch.setenv("GIT_CONFIG_NOSYSTEM", "1")
        yield home
        if (home / "orch" / "environments").exists() and not NO_ENGINE:
            remove_all_of(home / "orch")


@pytest.fixture(scope="session")
def notes(tmp_path_factory):
    """The primary checkout of one repository, which tests share for its caches and leave as it is."""
    return Tree.repository(tmp_path_factory.mktemp("shared") / "notes")


@pytest.fixture
def branch(notes, request, private_home):
    """Makes linked worktrees of that repository. Their environments are removed after the test."""
    made = []

    def make():
        name = re.sub("[^a-z0-9]+", "-", request.node.name.lower())[5:30].strip("-")
        made.append(notes.branch(f"{name}-{os.urandom(3).hex()}"))
        return made[-1]

    yield make
    for tree in made:
        remove_labelled(f"orch.home={private_home / 'orch'}", f"orch.environment={tree.id}")


@pytest.fixture
def tree(branch):
    return branch()
