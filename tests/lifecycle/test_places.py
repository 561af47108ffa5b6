"""In any part of a repository, commands see that repository's environments and no other's."""

import json
import shutil

import pytest
from support.trees import Tree, engine, git

from orchestrator.core.state import StateFolder
from orchestrator.git.worktree import Worktree

UNTRUSTED = {"GIT_TEST_ASSUME_DIFFERENT_OWNER": "1"}


@pytest.fixture(scope="module")
def parts(notes, tmp_path_factory):
    """An environment in a bare clone's worktree, and the places in that clone and in another that are no worktree."""

    def clone(root):
        git(root, "clone", "-q", "--bare", str(notes.path), ".bare")
        (root / ".git").write_text("gitdir: ./.bare\n")
        for name in ("work", "forgotten"):
            git(root, "worktree", "add", "-q", "-b", name, name)
        shutil.rmtree(root / ".bare/worktrees/forgotten")
        folders = [".", ".bare", ".bare/refs", ".bare/worktrees/work", "forgotten/migrations"]
        return [*((Tree(root / name, "placed"), {}) for name in folders), (Tree(root / "work", "placed"), UNTRUSTED)]

    own, other = (clone(tmp_path_factory.mktemp(name)) for name in ("own", "other"))
    tree = own[-1][0]
    tree.up()
    yield tree, own, other
    tree.orch("down", tree.id)


def test_another_repository_never_reaches_it(parts):
    tree, _, other = parts
    before = tree.objects()
    for place, variables in other:
        assert place.json("ls", env=variables) == []
        assert place.json("down", tree.id, env=variables, code=2)["error"]["code"] == "not-found"
        assert place.json("report", tree.id, env=variables, code=2)["error"]["code"] == "not-found"
    assert tree.objects() == before


def test_its_own_repository_reaches_it_from_everywhere(parts):
    tree, own, _ = parts
    for place, variables in own:
        assert [each["environmentId"] for each in place.json("ls", env=variables)] == [tree.id]
        assert place.json("down", tree.id, "--dry-run", env=variables)["targets"]
    for place, variables in (own[0], own[-2], own[-1]):
        assert place.orch("exec", tree.id, "--", "printenv", "ORCH_ENVIRONMENT_ID", env=variables).stdout == "placed\n"


def test_a_protected_branch_stays_so_where_git_does_not_trust_the_worktree(parts):
    tree = parts[0]
    git(tree.path, "switch", "-q", "main")
    try:
        assert "protected-branch" in tree.orch("exec", tree.id, "--", "true", env=UNTRUSTED, code=125).stderr
    finally:
        git(tree.path, "switch", "-q", "work")


def test_its_record_may_gain_fields_but_not_a_version(parts):
    tree = parts[0]
    file = StateFolder(tree.id, Worktree.at(tree.path).repository).path / "environment.json"
    record = json.loads(file.read_text())
    absent = f"unix://{tree.path}/no.sock"
    try:
        file.write_text(json.dumps(record | {"engine": record["engine"] | {"added": 1}}))
        assert tree.json("env", env={"DOCKER_HOST": absent})["ORCH_ENVIRONMENT_ID"] == tree.id
        file.write_text(json.dumps(record | {"version": 2}))
        assert "format version 2" in tree.json("down", tree.id, code=2)["error"]["message"]
    finally:
        file.write_text(json.dumps(record))


def test_with_only_its_volumes_left_it_is_stopped_and_found_without_its_id(tree):
    tree.contract(app={"volumes": ["kept:/kept"]})
    tree.up()
    with engine() as api:
        for (kind, _), identifier in tree.objects().items():
            if kind == "container":
                api.remove_container(identifier, force=True)
            elif kind == "network":
                api.remove_network(identifier)
    shutil.rmtree(StateFolder(tree.id, Worktree.at(tree.path).repository).path)
    assert [each["status"] for each in tree.json("ls") if each["environmentId"] == tree.id] == ["stopped"]
    assert tree.json("up")["environmentId"] == tree.id
