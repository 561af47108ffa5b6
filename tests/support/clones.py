"""Small real repositories, set up with lines of shell."""

import subprocess

from orchestrator.git.worktree import Worktree

PROJECT = """
git init -q -b main .
mkdir src && echo 'first line' > a.txt && echo 'print(1)' > src/b.py
printf '.env\\nignored/\\n__pycache__/\\nnode_modules/\\n' > .gitignore
git add . && git commit -qm first
"""
WITH_SUBMODULE = """
git config --global protocol.file.allow always
git init -q -b main ../library && (cd ../library && echo code > lib.txt && git add . && git commit -qm library)
git submodule -q add "$PWD/../library" lib && git commit -qm 'Add the library'
"""


def attempt_sh(folder, script):
    return subprocess.run(["sh", "-ec", script], cwd=folder, capture_output=True, text=True, stdin=subprocess.DEVNULL)


def sh(folder, script):
    done = attempt_sh(folder, script)
    assert done.returncode == 0, done.stderr
    return done.stdout.rstrip("\n")


def project(parent, then=""):
    """A primary checkout at `parent/app` with one commit."""
    (parent / "app").mkdir()
    sh(parent / "app", PROJECT + then)
    return Worktree.at(parent / "app")


def linked(primary, name="task"):
    sh(primary.path, f"git worktree add -q -b agent/{name} ../wt-{name}")
    return Worktree.at(primary.path.parent / f"wt-{name}")


def files(folder):
    """The mode and content of every file outside `.git`."""
    return {
        str(path.relative_to(folder)): (
            path.lstat().st_mode,
            path.readlink() if path.is_symlink() else path.read_bytes(),
        )
        for path in folder.rglob("*")
        if ".git" not in path.relative_to(folder).parts and (path.is_symlink() or path.is_file())
    }


def own_git_config(tmp_path, monkeypatch):
    """Lets one test change the user's git settings."""
    config = tmp_path / "gitconfig"
    config.write_text("[user]\nname = Test\nemail = test@example.test\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(config))
    return config
