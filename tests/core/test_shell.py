import shutil
import subprocess

import pytest

from orchestrator.core import shell

SHELLS = [name for name in ("dash", "bash") if shutil.which(name)]
REPORT = """sh -c 'echo "$A" $$'"""


def run(name, script):
    """The words that the script prints, and the shell's process ID."""
    with subprocess.Popen([name, *shell.with_exec(shell.argv(script))[1:]], stdout=subprocess.PIPE, text=True) as done:
        return done.stdout.read().split(), str(done.pid)


@pytest.mark.parametrize("name", SHELLS)
@pytest.mark.parametrize(
    "script",
    [
        f"A=1 {REPORT}",
        f": bootstrap && B='a b' A=1 \\\n {REPORT} 2>&1 # the server\n",
        f"export A=1; true | true; {REPORT} $(echo a; echo b) more;",
        f"if true; then export A=1; fi\n{REPORT}",
    ],
)
def test_the_last_program_takes_the_shells_place(name, script):
    words, pid = run(name, script)
    assert words == ["1", pid]


@pytest.mark.parametrize("name", SHELLS)
@pytest.mark.parametrize(
    "script",
    [
        "own() { echo done; }; own",
        "trap 'echo done' EXIT; sleep 0",
        "echo done & wait",
        "for each in done; do env echo $each; done",
        "{ env echo done; }",
        "(cd / && env echo done)",
        "echo done | cat",
        "env echo done || exit 1",
        "env echo done &",
    ],
)
def test_other_scripts_do_what_they_did(name, script):
    assert run(name, script)[0] == ["done"]
