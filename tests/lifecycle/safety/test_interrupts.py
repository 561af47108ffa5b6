"""Ctrl-C and SIGTERM. What is interrupted would go on for a day, so that a run that waited for it would hang."""

import json
import os
import signal
from contextlib import suppress

import pytest
from docker.errors import APIError
from support.background import result_of, started, wait_until
from support.strangers import remains, state_folder
from support.trees import LONG, engine, git

ENDLESS = "sleep 86399"
HANGING_CHECK = [{"name": "slow", "run": ENDLESS, "timeout": 3600}]


def ctrl_c(process):
    os.killpg(process.pid, signal.SIGINT)


def sigterm(process):
    process.terminate()


def sleepers(tree):
    found = []
    with engine() as api:
        for (kind, _), container in tree.objects().items():
            with suppress(APIError):  # It does not run.
                found += [row[-1] for row in api.top(container)["Processes"] or ()] if kind == "container" else []
    return found.count(ENDLESS)


def interrupt(tree, arguments, how, busy):
    with started(tree, *arguments) as process:
        wait_until(lambda: all(map(sleepers, busy)), process)
        how(process)
        assert result_of(process, 130)["error"]["code"] == "interrupted"
    for each in busy:
        assert sleepers(each) == 0
        assert [name for _, name in each.objects() if "step." in name or name.endswith(("builder", "sealed"))] == []
        assert json.loads((state_folder(each) / "receipt.json").read_text())["error"]["code"] == "interrupted"


@pytest.mark.parametrize("how", [ctrl_c, sigterm] if LONG else [ctrl_c])
def test_during_a_cached_step(tree, how):
    tree.contract(seed={"run": f"python manage.py seed; {ENDLESS}"})
    interrupt(tree, ["up", tree.id], how, [tree])
    tree.orch("down", tree.id)
    assert remains(tree) == []


@pytest.mark.parametrize("how", [ctrl_c, sigterm] if LONG else [sigterm])
def test_during_a_migration_of_live_data(tree, how):
    """The statement runs in the server, where it would hold its locks, and commit, with its client long gone."""
    running = "select count(*) from pg_stat_activity where wait_event = 'PgSleep'"
    tree.up()
    tree.add_note("mine")
    tree.write(
        "migrations/002_slow.sql", "with gone as (delete from notes returning *) select pg_sleep(86399) from gone"
    )
    with started(tree, "up", tree.id) as process:
        wait_until(lambda: tree.sql(running) == [1], process)
        how(process)
        result_of(process, 130)
    assert tree.sql(running) == [0]
    tree.write("migrations/002_slow.sql", "insert into notes (text) values ('migrated')")
    tree.up()
    assert tree.notes() == ["first", "mine", "migrated"]


def test_during_a_check_and_after_a_kill_there(tree):
    tree.contract(verify=HANGING_CHECK)
    interrupt(tree, ["up", tree.id], sigterm, [tree])
    interrupt(tree, ["health", tree.id], ctrl_c, [tree])
    with started(tree, "health", tree.id) as process:
        wait_until(lambda: sleepers(tree), process)
    assert sleepers(tree) == 1
    git(tree.path, "restore", "orch.yml")
    tree.health()
    assert sleepers(tree) == 0


@pytest.mark.parametrize("how", [ctrl_c, sigterm] if LONG else [ctrl_c])
def test_during_new_with_several_ids(tree, new_id, how):
    tree.contract(verify=HANGING_CHECK)
    tree.commit()
    made = [tree.made_by_new(new_id()) for _ in range(2)]
    interrupt(tree, ["new", *(each.id for each in made), "--base", "HEAD"], how, made)
