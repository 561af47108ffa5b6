"""The example, from `orch init --example` to `orch down`."""

import base64
import json
import os
import re
from pathlib import Path

import jsonschema
import pytest
from support.mcp_client import connected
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


def test_an_agent_with_only_mcp_finds_and_fixes_a_dead_button(desk):
    tree = desk.branch("he-03-c")
    tree.edit("release_desk/templates/request.html", '<button class="primary"', '<button type="button" class="primary"')
    tree.commit()
    assert tree.up()["status"] == "ready"  # No check presses this button.
    decisions = "select count(*) from audit_events"

    with connected(tree.path) as agent:
        assert 'heading "Release requests"' in agent.call("browser_open")
        page = agent.call("browser_click", target="checkout-api 4.12.0")
        assert "No console errors" in page
        seen = agent.call("browser_click", target=re.search(r'button "Approve" \[(ref=\w+)', page)[1])
        assert "The click had no effect" in seen
        assert agent.call("sql", query=decisions).splitlines()[1] == "[0]"

        found = agent.call("exec", command="grep -rH '>Approve<' release_desk/templates").splitlines()[1]
        file, _, markup = found.partition(":")
        assert 'type="button"' in markup  # So it does not send its form.
        agent.call("exec", command=f"""sed -i '/>Approve</s/ type="button"//' {file}""")
        assert "is ready" in agent.call("restart")

        agent.call("browser_open", path="/requests/1")
        agent.call("browser_fill", fields={"Note": "Costs $5"})
        seen = agent.call("browser_click", target="Approve")
        assert "/requests/1/decision answered 303" in seen and "No console errors" in seen
        assert "Approved" in seen and "Costs $5" in seen
        assert base64.b64decode(agent.call("browser_screenshot").data).startswith(b"\x89PNG")
        assert "Costs $5" in agent.call("request", path="/audit")

        assert "is ready" in agent.call("reset")
        assert agent.call("sql", query=decisions).splitlines()[1] == "[0]"
    assert (tree.path / file).read_text() == (desk.path / file).read_text()
    tree.orch("down", tree.id)
    assert not tree.objects()


def test_in_the_drill_each_approves_a_request_and_has_one_audit_row(desk):
    mine = f"orch.home={os.environ['ORCH_HOME']}"
    before = (labelled(mine), counts(desk))
    lines = desk.orch("drill").stdout.splitlines()
    assert lines[-1] == "PASS he-03 collision-drill"
    logs = Path(lines[-2].removeprefix("report ")).with_name("logs")
    assert "a: login, approve-checkout-api; b: login, approve-search-indexer" in (logs / "change.log").read_text()
    assert (logs / "changes-apart.log").read_text().count("select count(*) from audit_events") == 2
    assert (labelled(mine), counts(desk)) == before
