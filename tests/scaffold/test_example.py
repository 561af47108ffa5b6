import subprocess
import sys

import pytest

from orchestrator.contract.loader import load
from orchestrator.core.bundled import bundled
from orchestrator.core.errors import OrchError
from orchestrator.git.run import git
from orchestrator.scaffold import example


def test_it_is_one_clean_commit_whatever_git_is_told(tmp_path, monkeypatch):
    (tmp_path / "ignore").write_text("*.lock\n")
    (tmp_path / ".gitconfig").write_text(
        f"[user]\nuseConfigOnly = true\n[commit]\ngpgSign = true\n[core]\nexcludesFile = {tmp_path}/ignore\n"
    )
    monkeypatch.setenv("HOME", str(tmp_path))
    folder = example.write("release-desk", tmp_path / "new" / "my desk")
    assert git(folder, "log", "--format=%D") == "HEAD -> main"
    assert git(folder, "status", "--porcelain", "--ignored") == ""
    assert {".gitignore", ".env.example", "requirements.lock"} <= set(git(folder, "ls-files").split())
    assert load(folder).contract.name == "he-03"


@pytest.mark.parametrize(
    ("name", "target"),
    [("../images", "new"), ("release-desk", "."), ("release-desk", "notes"), ("release-desk", "notes/in")],
)
def test_a_refusal_makes_nothing(tmp_path, name, target):
    (tmp_path / "notes").write_text("mine")
    with pytest.raises(OrchError) as caught:
        example.write(name, tmp_path / target)
    assert caught.value.code == "usage"
    assert [(file.name, file.read_text()) for file in tmp_path.iterdir()] == [("notes", "mine")]


@pytest.mark.parametrize(
    ("old", "new", "complaint"),
    [
        ("\n", "\r\n", ""),
        ("flask>=3.1", "flask<3", "asks for flask<3"),
        ("flask>=3.1", "flask\nrequests", "lacks requests"),
        ("flask>=3.1", "", "no longer asks for flask"),
    ],
)
def test_release_desk_notices_a_stale_lockfile(tmp_path, old, new, complaint):
    source = bundled("examples") / "release-desk"
    (tmp_path / "requirements.lock").write_bytes((source / "requirements.lock").read_bytes())
    (tmp_path / "requirements.in").write_text((source / "requirements.in").read_text().replace(old, new))
    done = subprocess.run([sys.executable, source / "check_lock.py"], cwd=tmp_path, capture_output=True, text=True)
    assert done.returncode == bool(complaint)
    assert complaint in done.stderr
