"""The write guard, and the commands that check the branch before they touch a mounted worktree."""

import os

import pytest
from support.trees import git, remove_labelled

from orchestrator import OrchError, assert_writable


@pytest.fixture(scope="module")
def live(primary):
    tree = primary.branch(f"guard-{os.urandom(3).hex()}")
    tree.contract(protectedBranches=["release/*"])
    tree.commit()
    tree.up()
    yield tree
    remove_labelled(f"orch.environment={tree.id}")


def refusal(tree, *path):
    return tree.json("guard", *path, code=4)["error"]["code"]


@pytest.mark.parametrize("path", [".", "app.py", "new/folder/file.py", "migrations/../app.py", ".github/ci.yml"])
def test_passes_inside_the_worktree(live, path):
    assert live.json("guard", path) == {"writable": True, "path": str((live.path / path).resolve())}


@pytest.mark.parametrize("path", ["..", "../notes/app.py", "/", "~", "~no-such-user/x", ".git", "a/.GIT/config"])
def test_refuses_what_is_outside_or_gits(live, path):
    assert refusal(live, path) == "unsafe-target"


def test_follows_links_and_knows_a_nested_worktree(live, primary):
    links = {"out": primary.path, "dangling": primary.path / "new.py", "loop": "loop", "in": "app.py"}
    for name, target in links.items():
        (live.path / name).symlink_to(target)
    git(live.path, "worktree", "add", "-q", "--detach", "nested")
    (live.path.parent / f"{live.id}-2").mkdir()
    for path in ("out/app.py", "dangling", "nested/app.py", f"{live.path}-2/app.py"):
        assert refusal(live, path) == "unsafe-target", path
    assert live.orch("guard", "loop", code=None).returncode in (0, 4)  # Python 3.13 resolves a loop to itself.
    assert assert_writable("../in", cwd=live.path / "migrations") == live.path / "app.py"
    git(live.path, "worktree", "remove", "nested")
    git(live.path, "clean", "-qf")


def test_refuses_main_the_primary_checkout_and_no_repository(primary, tmp_path):
    assert refusal(primary) == "protected-branch"
    assert refusal(primary.at(tmp_path, "")) == "unsafe-target"
    git(tmp_path, "clone", "-q", str(primary.path), "clone")
    git(tmp_path / "clone", "switch", "-qc", "feature")
    with pytest.raises(OrchError, match="primary checkout"):
        assert_writable("app.py", cwd=tmp_path / "clone")


def test_without_an_environment_only_what_up_needs_may_be_written(tree):
    assert refusal(tree, "app.py") == "ownership-conflict"
    for path in ("orch.yml", "Dockerfile", ".env"):
        tree.orch("guard", path)


def test_a_failure_never_blocks_the_edit_that_would_fix_it(tree):
    tree.edit("app.py", 'PASSWORD = "fixture"', 'PASSWORD = "wrong"')
    tree.up(code=17)
    tree.orch("guard", "app.py")
    tree.orch("stop")
    tree.write("orch.yml", "app: [")
    for path in ("orch.yml", "app.py"):
        tree.orch("guard", path)


@pytest.mark.parametrize("protected", ["master", "release/1"])
def test_nothing_runs_with_a_protected_branch_mounted(live, primary, protected, tmp_path, request):
    git(live.path, "switch", "-qc", protected)
    request.addfinalizer(lambda: (git(live.path, "switch", "-qf", live.id), git(live.path, "branch", "-D", protected)))
    live.contract(protectedBranches=None)  # What the environment was made under still counts.
    live.commit()
    (tmp_path / "file").write_text("text")
    assert refusal(live, "app.py") == "protected-branch"
    for command in ("exec", "run"):
        assert "protected-branch" in live.orch(command, "--", "touch", "written", code=125).stderr
    for arguments in (["health"], ["cp", str(tmp_path / "file"), "app:written"], ["cp", "app:app.py", "written"]):
        assert live.json(*arguments, code=4)["error"]["code"] == "protected-branch", arguments
    live.orch("cp", live.id, "app:app.py", str(primary.path / "written"), code=4)
    live.orch("cp", "app:app.py", str(tmp_path / "app.py"))
    assert [git(each.path, "status", "--porcelain") for each in (live, primary)] == ["", ""]


def test_up_after_the_switch_goes_on_with_a_copy_and_the_same_data(tree):
    tree.contract(protectedBranches=["frozen/*"])
    tree.up()
    tree.add_note("mine")
    git(tree.path, "switch", "-qc", f"frozen/{tree.id}")
    assert tree.json("repair")["worktree"]["mode"] == "copy"
    tree.sh("touch written")
    assert not (tree.path / "written").exists()
    assert tree.notes() == ["first", "mine"]
