from pathlib import Path

from support.trees import Tree, labelled


def test_each_approves_a_request_and_has_one_audit_row(home, tmp_path):
    Tree(tmp_path, "").orch("init", "--example", "release-desk", "desk")
    lines = Tree(tmp_path / "desk", "").orch("drill").stdout.splitlines()
    assert lines[-1] == "PASS he-03 collision-drill"
    logs = Path(lines[-2].removeprefix("report ")).with_name("logs")
    assert "a: login, approve-checkout-api; b: login, approve-search-indexer" in (logs / "change.log").read_text()
    assert (logs / "changes-apart.log").read_text().count("select count(*) from audit_events") == 2
    assert not labelled(f"orch.home={home}")
