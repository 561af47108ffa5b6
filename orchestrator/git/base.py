"""Chooses the commit that a new branch starts from."""

import re
import subprocess
from collections.abc import Callable

from orchestrator.core.errors import OrchError
from orchestrator.core.events import Progress
from orchestrator.core.locks import held
from orchestrator.git.run import attempt, git
from orchestrator.git.worktree import Worktree

Base = Callable[[], str]
"""Gives the commit when asked, so that nothing is fetched for a branch that exists."""

ASK_SECONDS = 15
FETCH_SECONDS = 120
NO_PROMPTS = {"SSH_ASKPASS_REQUIRE": "force", "SSH_ASKPASS": "false", "GCM_INTERACTIVE": "never"}
"""ssh and credential managers ask on the terminal whatever git is told."""


def resolve_base(origin: Worktree, ref: str | None, note: Progress) -> str:
    """The commit that `ref` names or, without one, the newest of the default branch."""
    if ref is not None:
        if commit := commit_of(origin, ref):
            return commit
        raise OrchError(
            "not-found", f"--base {ref!r} is not a commit here.", "Check its name, or `git fetch` it first."
        )
    remote = _remote(origin)
    fetched = _fetch_default(origin, remote, note) if remote else None
    branch = fetched or _known_default(origin, remote)
    if branch is None:
        return _head(origin, note)
    if remote is None:
        note(f"There is no remote: starting from the local {branch}.")
    commit = _newer(origin, remote, branch, note)
    current = origin.branch()
    if current != branch and origin.commit() and _count(origin, f"{commit}..HEAD"):
        note(f"The commits of {current or 'the detached HEAD'} are not in {branch}; `--base HEAD` starts from them.")
    return commit


def default_tips(origin: Worktree) -> list[str]:
    """Where the default branch is now, here and on its remote, as far as is known without a fetch."""
    remote = _remote(origin)
    branch = _known_default(origin, remote)
    names = [f"refs/heads/{branch}", f"refs/remotes/{remote}/{branch}"] if branch else []
    return git(origin.path, "for-each-ref", "--format=%(objectname)", *names).split() if names else []


def commit_of(worktree: Worktree, ref: str) -> str | None:
    return None if ref.startswith(("-", "^")) else worktree.commit(f"{ref}^{{commit}}")


def repository_lock(worktree: Worktree) -> str:
    """The lock for what git cannot do twice at once: fetch, and add or remove a worktree."""
    return f"repository-{worktree.repository}"


def _remote(origin: Worktree) -> str | None:
    remotes = git(origin.path, "remote").split()
    followed = git(
        origin.path, "for-each-ref", "--format=%(upstream:remotename)", "refs/heads/main", "refs/heads/master"
    )
    return next((name for name in (*followed.split(), "origin", *remotes) if name in remotes), None)


def _fetch_default(origin: Worktree, remote: str, note: Progress) -> str | None:
    """Brings the remote's default branch up to date and names it, or says why not."""

    def ask(seconds: int, *arguments: str) -> str:
        done = attempt(origin.path, *arguments, variables=NO_PROMPTS, timeout=seconds)
        done.check_returncode()
        return done.stdout

    try:
        listing = ask(ASK_SECONDS, "ls-remote", "--symref", "--", remote, "HEAD")
        if found := re.search(r"^ref: refs/heads/(\S+)\tHEAD\n(\w+)\tHEAD$", listing, re.MULTILINE):
            branch, tip = found.groups()
            tracking = f"refs/remotes/{remote}/{branch}"
            with held(repository_lock(origin)):
                if commit_of(origin, tracking) != tip:
                    quietly = ("-q", "--no-tags", "--no-recurse-submodules", "--no-auto-gc", "--no-write-fetch-head")
                    ask(FETCH_SECONDS, "fetch", *quietly, "--", remote, f"+refs/heads/{branch}:{tracking}")
            return branch
        reason = "it has no default branch"
    except subprocess.TimeoutExpired as error:
        reason = f"no answer in {error.timeout:.0f} s"
    except subprocess.CalledProcessError as error:
        reason = re.sub(r"//[^/@\s]*@", "//", error.stderr.strip().partition("\n")[0])  # A URL may hold a token.
    note(f"Could not fetch from {remote} ({reason}): starting from the local copy, which may be out of date.")
    return None


def _known_default(origin: Worktree, remote: str | None) -> str | None:
    places = ["refs/heads", f"refs/remotes/{remote}"] if remote else ["refs/heads"]
    remembered = attempt(origin.path, "symbolic-ref", "-q", f"{places[-1]}/HEAD").stdout.strip()
    configured = attempt(origin.path, "config", "init.defaultBranch").stdout.strip()
    for branch in (remembered.removeprefix(f"{places[-1]}/"), "main", "master", configured):
        if branch and any(commit_of(origin, f"{place}/{branch}") for place in places):
            return branch
    return None


def _head(origin: Worktree, note: Progress) -> str:
    if commit := origin.commit():
        note(f"There is no default branch: starting from {origin.branch() or 'the detached HEAD'}.")
        return commit
    raise OrchError("not-found", "The repository has no commit to start from.", "Commit your files first.")


def _newer(origin: Worktree, remote: str | None, branch: str, note: Progress) -> str:
    """The local branch or the remote one, whichever contains the other."""
    local = commit_of(origin, f"refs/heads/{branch}")
    theirs = commit_of(origin, f"refs/remotes/{remote}/{branch}") if remote else None
    if not (local and theirs):
        return local or theirs or _head(origin, note)
    ahead = _count(origin, f"{theirs}..{local}")
    if not ahead:
        return theirs
    if behind := _count(origin, f"{local}..{theirs}"):
        raise OrchError(
            "usage",
            f"{branch} and {remote}/{branch} have diverged ({ahead} ahead, {behind} behind), so each lacks work.",
            f"Choose with `--base {branch}` or `--base {remote}/{branch}`.",
        )
    note(f"Starting from the local {branch}, which is {ahead} ahead of {remote}/{branch}.")
    return local


def _count(origin: Worktree, commits: str) -> int:
    return int(git(origin.path, "rev-list", "--count", commits, "--"))
