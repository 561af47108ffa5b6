import shutil
import subprocess
import sys

import pytest

from orchestrator.core.shell import argv, with_pipefail

CHATTY = f"{sys.executable} -uc 'for line in range(50000): print(line)'"


def run(arguments, **options):
    done = subprocess.run(arguments, capture_output=True, text=True, timeout=60, **options)
    return done.returncode, done.stdout


@pytest.mark.parametrize(
    "script",
    [
        "(exit 3) | cat",
        "echo a | sh -c 'exit 3' | cat",
        "sh -c 'echo ok; sleep 0.1; exit 3' | grep -q ok",
        "yes | head -1 && sh -c 'exit 3' | head -1",
        "sh -c 'exit 3' <<END | cat\ntext\nEND",
        "set -e\nsh -c 'exit 3' 2>&1 |\n  tee /dev/null\ntrue",
        "for each in 1; do exit 3; done | cat",
    ],
)
def test_a_pipeline_fails_when_any_part_does(script):
    assert run(argv(script))[0] == 0
    assert run(with_pipefail(argv(script)))[0] == 3


@pytest.mark.parametrize(
    "script",
    [
        "yes | head -1 && echo next",
        "set -e; yes | cat | head -1 | wc -l; echo next",
        f"{CHATTY} | grep -q 1 && echo next",
        f"! {CHATTY} | grep -q 1",
        "word=$(tr -dc a </dev/urandom | head -c 4) && echo $word ${#word}",
        "if yes | grep -q y; then echo a | cat; else echo b | cat; fi",
        "echo 'a | b' \"c | d\" e\\|f a#b | cat # it's | not\necho next",
        'echo "$(echo "a | b")" `echo c | cat` | cat',
        "echo $(echo a) b | cat $(echo -) | cat",
        "printf 'a\\nb\\n' | while read line; do echo $line | cat; done | { cat; } | (cat)",
        "echo a | if read line\nthen echo $line\nfi | for each in 1\ndo cat\ndone",
        "case a in a|b) echo c | cat;; esac",
        "cat <<END | cat\na | b\nEND",
        "echo a \\\n  | cat \\\n  | cat",
        "echo a | # a comment\n cat",
        "say() { echo $1 | cat; }; say a | cat; echo ${nothing:-a|b} $0 $#",
        "echo 'a\\tb' {c,d} | cat",
        "false | cat || true",
    ],
)
def test_a_sound_script_does_what_it_did(script):
    assert run(with_pipefail(argv(script))) == run(argv(script))


def test_without_bash_the_script_still_runs(tmp_path):
    for name in ("sh", "cat"):
        (tmp_path / name).symlink_to(shutil.which(name))
    assert run(with_pipefail(argv("echo a | cat")), env={"PATH": str(tmp_path)}) == (0, "a\n")


def test_a_command_with_no_pipe_is_left_alone():
    for command in ("a || b", ["grep", "a|b"]):
        assert with_pipefail(argv(command)) == argv(command)


def test_a_seed_fails_in_its_container_when_its_pipeline_does(tree):
    tree.contract(requires=[{"run": "yes | head -1"}], seed={"run": "python -c 1/0 | cat"})
    error = tree.up(code=14)["error"]
    assert error["message"].startswith("`python -c 1/0 | cat` exited with 1")
    assert "ZeroDivisionError" in error["output"]
