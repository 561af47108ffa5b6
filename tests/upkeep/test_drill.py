import json
import os
import shutil
import signal
from contextlib import contextmanager
from pathlib import Path

import pytest
from support.background import result_of, started
from support.trees import LONG, Tree, engine, git, labelled

from orchestrator.core.errors import OrchError
from orchestrator.upkeep.drill.run import run

LOGIN = {"method": "POST", "path": "/login", "form": {"password": "fixture"}}


@pytest.fixture(autouse=True)
def _isolated(warm_caches, home):
    """Each drill has a home of its own, and finds the images built."""


def steps(report):
    return {step["name"]: step["status"] for step in report["steps"]}


def failed(report):
    return {name for name, status in steps(report).items() if status == "failed"}


def remains(home):
    """What drills have left, but for their reports."""
    found = [*labelled(f"orch.home={home}"), *home.glob("environments/*"), *home.glob("archive/*/unfinished.json")]
    for path in home.glob("archive/drill-*"):
        found += [path] if path.name.count("-") > 2 else labelled(f"orch.decoy={path.name}")
    return set(found)


@contextmanager
def start(tree, until):
    """A drill that has got as far as printing `until`."""
    with started(tree, "drill") as process:
        assert any(until in line for line in process.stderr)
        yield process


def test_it_passes_on_the_present_files_and_leaves_the_users_things_alone(tree, home):
    tree.up()
    tree.write("uncommitted.txt", "here")
    tree.contract(verify=[{"name": "files", "run": "cat uncommitted.txt"}, {"name": "login", "http": LOGIN}])

    def users_things():
        asked = (["status", "--porcelain", "--ignored"], ["for-each-ref"], ["worktree", "list"])
        return tree.objects(), tree.notes(), [git(tree.path, *each) for each in asked]

    before, own = users_things(), remains(home)
    report = tree.json("drill")
    assert set(steps(report).values()) == {"passed"}
    assert (users_things(), remains(home)) == (before, own)

    folder = Path(report["folder"])
    assert json.loads((folder / "report.json").read_text()) == report
    assert "added a row and a file" in (folder / "report.txt").read_text()
    attempts = (folder / "logs" / "unreachable.log").read_text()
    assert "a to b's db at 127.0.0.1" in attempts
    assert attempts.count(": connected") == 4
    for side, environment in report["environments"].items():
        receipt = json.loads(Path(report["receipts"][side]).read_text())
        assert (receipt["environmentId"], receipt["status"]) == (environment, "ready")
        assert all((folder / side / "logs" / f"{check['evidenceId']}.log").exists() for check in receipt["checks"])


def test_it_fails_when_isolation_is_broken_and_bystanders_are_harmed(tree, home):
    def sabotage(event):
        if event.kind != "start" or event.phase not in ("changes-apart", "bystanders-unharmed"):
            return
        objects = {name: identifier for (_, name), identifier in labelled(f"orch.home={home}").items()}

        def one(side, role):
            return next(each for name, each in sorted(objects.items()) if f"-{side}-" in name and name.endswith(role))

        with engine() as api:
            if event.phase == "changes-apart":
                query = "insert into orch_drill.changes values ('the other')"
                Tree(tree.path, api.inspect_container(one("b", "-db"))["Config"]["Labels"]["orch.environment"]).sql(
                    query
                )
                api.connect_container_to_network(one("a", "-app"), one("b", ""))
            else:
                shutil.rmtree(next(home.glob("environments/*-copy")))
                api.kill(*labelled(f"orch.decoy={next(home.glob('archive/*/unfinished.json')).parent.name}").values())

    with pytest.raises(OrchError) as raised:
        run(tree.path, listener=sabotage)
    report = raised.value.partial.to_json()
    summaries = {step["name"]: step["summary"] for step in report["steps"]}
    assert raised.value.code == "isolation-failed"
    assert failed(report) == {"changes-apart", "nothing-shared", "unreachable", "bystanders-unharmed", "b-still-works"}
    assert "b reaches a's app" in summaries["unreachable"]
    assert "both have the network" in summaries["nothing-shared"]
    assert [each in summaries["bystanders-unharmed"] for each in ("listener", "container", "folder")] == [0, 1, 1]
    assert not remains(home)


def test_a_contract_that_does_not_come_up_leaves_only_the_evidence(tree, home):
    tree.contract(app={"command": "echo no such luck; exit 3"})
    report = tree.json("drill", code=15)
    assert (failed(report), steps(report)["change"], steps(report)["clean-up"]) == ({"up"}, "blocked", "passed")
    assert "no such luck" in Path(report["folder"], "logs", "up.log").read_text()
    assert json.loads(Path(report["receipts"]["a"]).read_text())["error"]["code"] == "start-failed"
    assert not remains(home)


@pytest.mark.parametrize(
    "moment", ["[start] start", *(["[up] start", "[change] start", "[down-a] start"] if LONG else [])]
)
def test_ctrl_c_leaves_nothing(tree, home, moment):
    with start(tree, moment) as process:
        os.killpg(process.pid, signal.SIGINT)
        assert result_of(process, 130)["error"]["code"] == "interrupted"
    assert not remains(home)


@pytest.mark.parametrize("collector", ["gc", *(["drill"] if LONG else [])])
def test_a_killed_drill_is_collected_and_a_running_one_is_not(tree, home, collector):
    with start(tree, "[plant-bystanders] done") as process:
        process.send_signal(signal.SIGSTOP)
        before = remains(home)
        tree.orch("gc", "--older-than", "0")
        assert remains(home) == before
    assert any(str(each).endswith("-copy") for each in before)
    tree.orch(collector)
    assert not remains(home)
