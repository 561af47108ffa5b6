"""Bad input gets one clear message and its exit code, and nothing is made."""

import json

import pytest
from support.trees import Tree


@pytest.fixture
def refused(tree, tmp_path):
    home = tmp_path / "home"

    def check(where, *arguments, code, env=None):
        done = where.orch(*arguments, "--json", code=code, env={"ORCH_HOME": str(home), **(env or {})})
        assert done.stderr.count("FAIL") == 1
        assert not home.exists()
        return json.loads(done.stdout)["error"]

    return check


@pytest.mark.parametrize("name", ["", "~", "/", "a*", "../x", "UPPER", "x" * 49, "a\n"])
def test_ids(tree, refused, name):
    assert refused(tree, "down", name, code=2)["code"] == "invalid-id"


def test_usage(tree, refused):
    assert refused(tree, "up", "a b", code=2)["repair"] == "Try `a-b`."
    assert "Name the environment" in refused(tree, "down", code=2)["message"]
    assert refused(tree, "up", "a", "--environment", "b", code=2)["code"] == "usage"
    assert refused(tree, "up", "--frobnicate", code=2)["code"] == "usage"
    assert refused(tree, "health", "absent", code=2)["code"] == "not-found"
    assert tree.orch("exec", "absent", "--", "true", code=125).stderr.startswith("FAIL not-found")


def test_contracts(tree, refused):
    tree.edit("orch.yml", "  command:", "  comand:")
    error = refused(tree, "up", code=2)
    assert error["code"] == "invalid-contract"
    assert "line 5" in error["message"]
    assert "command" in error["message"] + error["repair"]
    (tree.path / "orch.yml").unlink()
    assert "orch init" in refused(tree, "up", code=2)["repair"]


def test_no_repository(refused, tmp_path):
    assert "not in a git worktree" in refused(Tree(tmp_path, ""), "up", "x", code=2)["message"]


def test_no_engine(tree, refused, tmp_path):
    error = refused(tree, "up", "x", code=3, env={"DOCKER_HOST": f"unix://{tmp_path}/absent.sock"})
    assert error["code"] == "engine-unreachable"


@pytest.mark.parametrize(
    ("app", "code", "message"),
    [
        ({"environment": {"X": "${HOME}"}}, 2, "${HOME}"),
        ({"passEnv": ["DATABASE_URL"]}, 2, "DATABASE_URL"),
        ({"env_file": ["absent.env"]}, 2, "absent.env"),
        ({"volumes": ["./link:/data"]}, 4, "outside the worktree"),
        ({"env_file": ["link/passwd"]}, 4, "outside the worktree"),
    ],
)
def test_a_contract_gains_nothing_from_the_host(tree, app, code, message):
    (tree.path / "link").symlink_to("/etc")
    tree.contract(app=app)
    assert message in tree.up(code=code)["error"]["message"]
    assert not tree.objects()


def test_a_dry_run_names_what_up_then_makes(tree):
    preview = tree.up("--dry-run")
    assert not tree.objects()
    assert [phase["exitCodes"].get("migration-failed") for phase in preview["phases"]] == [None, None, 13, None, None]
    tree.up()
    names = {
        preview["resources"]["network"]["name"],
        *(each["name"] for each in preview["resources"]["containers"].values()),
    }
    assert {name for kind, name in tree.objects() if kind != "volume"} == names


@pytest.mark.parametrize(
    ("section", "key", "value"),
    [
        ("app", "watch", ["app.py", "ap.py"]),
        ("seed", "inputs", ["*.yaml"]),
        ("migrate", "files", ["migrations/*.py"]),
        ("database", "init", {"10.sql": "dump.sql"}),
    ],
)
def test_a_setting_that_names_nothing(tree, section, key, value):
    tree.contract(**{section: {key: value}})
    assert f"`{section}.{key}` has" in tree.up(code=2)["error"]["message"]
    assert not tree.objects()


def test_a_folder_of_migrations_may_still_be_empty(tree):
    tree.write("later/.gitkeep", "")
    (tree.path / "empty").mkdir()
    tree.contract(migrate={"files": ["later/*.sql", "empty"]})
    tree.orch("up", tree.id, "--dry-run")
