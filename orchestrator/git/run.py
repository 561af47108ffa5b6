"""Runs git, whatever the caller's environment says about repositories."""

import os
import subprocess
from collections.abc import Mapping
from pathlib import Path

from orchestrator.core.errors import OrchError

SUBMODULE_MODE = "160000"
# What `git rev-parse --local-env-vars` lists. A hook is started with some of them, and they beat `git -C`.
LOCAL_VARIABLES = frozenset(
    {
        "GIT_ALTERNATE_OBJECT_DIRECTORIES",
        "GIT_COMMON_DIR",
        "GIT_CONFIG",
        "GIT_CONFIG_COUNT",
        "GIT_CONFIG_PARAMETERS",
        "GIT_DIR",
        "GIT_GRAFT_FILE",
        "GIT_IMPLICIT_WORK_TREE",
        "GIT_INDEX_FILE",
        "GIT_INTERNAL_SUPER_PREFIX",
        "GIT_NO_REPLACE_OBJECTS",
        "GIT_OBJECT_DIRECTORY",
        "GIT_PREFIX",
        "GIT_REPLACE_REF_BASE",
        "GIT_SHALLOW_FILE",
        "GIT_WORK_TREE",
    }
)


def attempt(
    folder: Path,
    *arguments: str,
    stdin: str = "",
    variables: Mapping[str, str] | None = None,
    timeout: float | None = None,
) -> subprocess.CompletedProcess[str]:
    """Runs git in `folder` and leaves the exit code to the caller. It never prompts."""
    environment = {name: value for name, value in os.environ.items() if name not in LOCAL_VARIABLES}
    environment |= {"GIT_OPTIONAL_LOCKS": "0", "GIT_TERMINAL_PROMPT": "0", "LC_ALL": "C", **(variables or {})}
    command = ["git", "-C", str(folder), "-c", "core.fsmonitor=false", *arguments]
    try:
        done = subprocess.run(command, input=os.fsencode(stdin), capture_output=True, env=environment, timeout=timeout)
    except FileNotFoundError as error:
        raise OrchError("runtime-missing", "git is not installed.", "Install git 2.34 or later.") from error
    return subprocess.CompletedProcess(command, done.returncode, os.fsdecode(done.stdout), os.fsdecode(done.stderr))


def git(folder: Path, *arguments: str, stdin: str = "", variables: Mapping[str, str] | None = None) -> str:
    """The output of a git command that must succeed, without its last newline."""
    done = attempt(folder, *arguments, stdin=stdin, variables=variables)
    if done.returncode:
        raise OrchError(
            "git-failed",
            f"`git {' '.join(arguments)}` failed in {folder}.",
            "Fix what git reports, then run the command again.",
            output=done.stderr,
        )
    return done.stdout.removesuffix("\n")


def entries(folder: Path, *arguments: str) -> list[str]:
    """The output of a git command that was given `-z`."""
    return git(folder, *arguments).split("\0")[:-1]
