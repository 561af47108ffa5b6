"""mini-swe-agent's own loop and stock prompts, with its scripted model, on Release Desk."""

import json

import pytest
import yaml
from support.trees import Tree, git, remove_labelled

from orchestrator import OrchError
from orchestrator.scaffold import example

pytestmark = pytest.mark.engine

CLASS = "orchestrator.agents.mini_swe.OrchEnvironment"
SOUND = "where id = %s and status = 'pending'"
PLANTED = "where id = %s and status is not null"


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    """The primary checkout, and a live worktree in which a request can be decided twice."""
    primary = Tree(example.write("release-desk", tmp_path_factory.mktemp("mini") / "desk"), "main")
    tree = primary.branch("planted")
    tree.edit("release_desk/releases.py", SOUND, PLANTED)
    tree.commit()
    try:
        tree.up()
        yield primary, tree
    finally:
        remove_labelled(f"orch.git-dir={primary.path / '.git'}")


def environment_in(tree, **settings):
    from minisweagent.environments import get_environment  # Importing it writes to the home folder.

    return get_environment({"environment_class": CLASS, "folder": str(tree.path), **settings})


def test_the_loop_fixes_a_planted_bug(desk, tmp_path):
    from minisweagent import package_dir
    from minisweagent.agents.default import DefaultAgent
    from minisweagent.models.test_models import DeterministicModel, make_output

    _, tree = desk
    test = "python -m unittest -k decision"
    fix = f'sed -i "s/{PLANTED}/{SOUND}/" release_desk/releases.py'
    commands = [test, fix, test, "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT; echo fixed"]
    model = DeterministicModel(outputs=[make_output("", [{"command": each}], cost=0) for each in commands])
    prompts = yaml.safe_load((package_dir / "config" / "mini.yaml").read_text())["agent"]
    agent = DefaultAgent(model, environment_in(tree), **prompts | {"output_path": tmp_path / "run.json"})

    assert agent.run("A request can be decided twice.") == {"exit_status": "Submitted", "submission": "fixed\n"}
    trajectory = json.loads((tmp_path / "run.json").read_text())
    observed = [each["extra"] for each in trajectory["messages"] if "returncode" in each.get("extra", {})]
    assert [each["returncode"] for each in observed] == [1, 0, 0]
    assert "200 != 409" in observed[0]["raw_output"]
    assert "Linux" in trajectory["messages"][1]["content"]
    assert trajectory["info"]["config"]["environment"]["id"] == tree.id
    assert git(tree.path, "diff", "main") == ""


def test_a_folder_and_a_timeout_are_as_the_loop_expects(desk):
    environment = environment_in(desk[1], env={"PAGER": "cat"})
    assert environment.execute({"command": "pwd; echo $PAGER"}, "tests")["output"] == "/workspace/tests\ncat\n"
    late = environment.execute({"command": "sleep 600"}, timeout=0.3)
    assert (late["returncode"], "timed out" in late["exception_info"]) == (-1, True)


def test_it_passes_the_guard(desk):
    primary, tree = desk
    with pytest.raises(OrchError, match="protected"):
        environment_in(primary)
    environment = environment_in(tree)
    git(tree.path, "switch", "-q", "-c", "master")
    with pytest.raises(OrchError, match="protected"):
        environment.execute({"command": "touch written"})
    git(tree.path, "switch", "-q", tree.id)
    assert not (tree.path / "written").exists()
