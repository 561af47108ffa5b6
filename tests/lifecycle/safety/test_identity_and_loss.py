"""An environment is found again whatever has been deleted or moved, and is never taken for another clone's."""

import shutil

from support.strangers import remains, state_folder
from support.trees import Tree, container_ids, git, remove_labelled


def test_down_needs_neither_the_state_folder_nor_the_contract(tree):
    tree.up()
    shutil.rmtree(state_folder(tree))
    (tree.path / "orch.yml").unlink()
    assert tree.json("down", tree.id)["status"] == "removed"
    assert remains(tree) == []
    assert tree.json("down", tree.id)["targets"] == []


def test_down_needs_neither_the_worktree_nor_to_be_run_in_a_repository(tree, tmp_path):
    tree.up()
    shutil.rmtree(state_folder(tree))
    shutil.rmtree(tree.path)
    tree.at(tmp_path, tree.id).orch("down", tree.id)
    assert remains(tree) == []


def test_copies_and_namesakes_of_a_clone_do_not_count_as_it(primary, new_id, tmp_path):
    tree = primary.at(primary.path, new_id())
    tree.up()
    before = tree.objects()
    shutil.copytree(primary.path, tmp_path / "copied" / "notes", symlinks=True)
    git(tmp_path, "clone", "-q", str(primary.path), "cloned/notes")
    for place in ("copied", "cloned"):
        twin = tree.at(tmp_path / place / "notes", tree.id)
        assert twin.json("ls") == []
        assert twin.json("down", tree.id, code=2)["error"]["code"] == "not-found"
        resources = twin.up("--dry-run")["resources"]
        names = {each["name"] for each in (resources["network"], *resources["containers"].values())}
        assert names.isdisjoint(name for _, name in before)
    assert tree.objects() == before


def test_a_clone_made_at_the_path_of_an_earlier_one_is_another(primary, tmp_path):
    def network():
        tree = primary.at(Tree.repository(tmp_path / "notes").path, "job")
        return tree.up("--dry-run")["resources"]["network"]["name"]

    first = network()
    shutil.rmtree(tmp_path / "notes")
    assert network() != first


def test_the_derived_id_outlives_a_change_of_branch_and_a_move(tree, primary):
    first = tree.json("up")
    tree.id = first["environmentId"]
    try:
        tree.add_note("mine")
        git(tree.path, "switch", "-qc", f"{tree.path.name}-renamed")
        moved = tree.at(tree.path.with_name(f"{tree.path.name}-moved"), tree.id)
        git(primary.path, "worktree", "move", str(tree.path), str(moved.path))
        shutil.rmtree(state_folder(moved))
        again = moved.json("up")
        assert (again["environmentId"], again["worktree"]["path"]) == (tree.id, str(moved.path))
        assert container_ids(again)["db"] == container_ids(first)["db"]
        assert moved.notes() == ["first", "mine"]
        moved.write("marker", "here")
        assert moved.sh("cat marker") == "here"

        copy = tree.at(shutil.copytree(moved.path, moved.path.with_name(f"{tree.path.name}-copy")), tree.id)
        for command in ("up", "guard"):
            assert "is a copy of" in copy.json(command, code=4)["error"]["message"]
    finally:
        remove_labelled(f"orch.environment={tree.id}")
