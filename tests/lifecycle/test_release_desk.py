"""The example, from `orch init --example` to `orch down`."""

import json
import os
from pathlib import Path

import jsonschema
import pytest
from support.trees import Tree, container_ids, labelled, statuses

pytestmark = pytest.mark.engine

PASS_LINES = [
    "PASS he-03 environment-ready",
    "environment=he-03-a userPathReady=true",
    "isolation=verified cleanupScope=task-only",
]
TABLES = ("reviewers", "sessions", "release_requests", "audit_events")


@pytest.fixture(scope="module")
def desk(tmp_path_factory):
    folder = tmp_path_factory.mktemp("desk")
    Tree(folder, "").orch("init", "--example", "release-desk", "desk")
    tree = Tree(folder / "desk", "he-03-a")
    assert tree.orch("up", "he-03-a").stdout.splitlines()[-3:] == PASS_LINES
    yield tree
    tree.orch("down", "he-03-a")
    assert not tree.objects()


def counts(tree):
    return [tree.sql(f"select count(*) from {table}")[0] for table in TABLES]


def test_health_and_a_second_up_change_nothing(desk):
    before, rows, url = desk.objects(), counts(desk), desk.json("env")["APP_URL"]
    assert rows == [2, 0, 5, 0]
    assert desk.orch("health", "he-03-a").stdout.splitlines()[-3:] == PASS_LINES
    receipt = desk.up()
    assert (desk.objects(), counts(desk), desk.json("env")["APP_URL"]) == (before, rows, url)
    assert set(container_ids(receipt).values()) < set(before.values())

    jsonschema.validate(receipt, desk.json("schema", "receipt"))
    jsonschema.validate(receipt["resources"], desk.json("schema", "resource-map"))
    folder = Path(receipt["resources"]["paths"]["state"])
    assert json.loads((folder / "receipt.json").read_text()) == receipt
    for each in (*receipt["phases"], *receipt["checks"]):
        assert each["status"] == "passed"
        assert (folder / "logs" / f"{each['evidenceId']}.log").read_text().startswith(each["name"])
    (picture,) = next(check for check in receipt["checks"] if check["name"] == "browser")["screenshots"]
    assert (folder / picture).read_bytes().startswith(b"\x89PNG")


def test_a_missing_browser_is_never_a_pass(desk):
    receipt = desk.health(code=16, env={"ORCH_BROWSER": "/nowhere/chromium"})
    assert (receipt["status"], receipt["userPathReady"]) == ("blocked", False)
    assert receipt["error"]["code"] == "browser-missing"
    assert Path(receipt["error"]["log"]).exists()
    assert [statuses(receipt)[name] for name in ("logout", "browser", "isolation")] == ["passed", "blocked", "blocked"]


def test_a_lockfile_that_lacks_a_dependency_is_a_mismatch(desk):
    other = desk.branch("he-03-b")
    other.write("requirements.in", (other.path / "requirements.in").read_text() + "requests\n")
    error = other.up(code=11)["error"]
    assert error["code"] == "lockfile-mismatch"
    assert "requests" in Path(error["log"]).read_text()
    other.orch("down", other.id)
    assert not other.objects()


def test_screenshot_saves_a_page(desk, tmp_path):
    desk.orch("screenshot", "--path", "/login", "--output", str(tmp_path / "page.png"))
    assert (tmp_path / "page.png").read_bytes().startswith(b"\x89PNG")


def test_in_the_drill_each_approves_a_request_and_has_one_audit_row(desk):
    mine = f"orch.home={os.environ['ORCH_HOME']}"
    before = labelled(mine)
    lines = desk.orch("drill").stdout.splitlines()
    assert lines[-1] == "PASS he-03 collision-drill"
    logs = Path(lines[-2].removeprefix("report ")).with_name("logs")
    assert "a: login, approve-checkout-api; b: login, approve-search-indexer" in (logs / "change.log").read_text()
    assert (logs / "changes-apart.log").read_text().count("select count(*) from audit_events") == 2
    assert (labelled(mine), counts(desk)) == (before, [2, 0, 5, 0])
