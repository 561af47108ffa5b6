"""SIGKILL at every point of the commands that work on a live environment. None may cost its data."""

from itertools import count

import pytest
from support.crashes import at_every_point, down_leaves_nothing, up_with
from support.strangers import name_for
from support.trees import LONG, engine, git

KEPT = ["first", "mine"]


@pytest.fixture
def live(tree, strangers):
    strangers.look_alikes(tree)
    tree.up()
    tree.add_note("mine")
    yield tree
    down_leaves_nothing(tree, strangers)


def test_repair(live):
    def break_every_layer():
        with engine() as api:
            api.remove_container(name_for(live, "app"), force=True)
            api.stop(name_for(live, "db"))
            api.remove_network(name_for(live))

    at_every_point(live, ["repair", live.id], prepare=break_every_layer, recover=lambda: up_with(live, KEPT))


def at_each(tree, *arguments, prepare=lambda: None, recover, **options):
    at_every_point(tree, arguments, prepare=prepare, recover=recover, finely=False, **options)


def test_stop(live):
    at_each(live, "stop", live.id, recover=lambda: up_with(live, KEPT))


def test_checkpoint(live):
    def recover():
        up_with(live, KEPT)

    at_each(live, "checkpoint", live.id, "saved", "--force", recover=recover)
    live.add_note("later")
    live.orch("restore", live.id, "saved")
    assert live.notes() == KEPT


def test_reset(live):
    def prepare():
        if live.notes() != KEPT:
            live.orch("restore", live.id, "before-reset")
        assert live.notes() == KEPT

    def recover():
        live.up()
        assert live.notes() in (KEPT, ["first"])

    at_each(live, "reset", live.id, prepare=prepare, recover=recover, sample=6)


def test_restore(live):
    def state():
        return live.notes(), sorted(path.name for path in live.path.glob("*.txt"))

    def prepare():
        if live.notes() == KEPT:
            live.add_note("later")
            (live.path / "saved.txt").rename(live.path / "later.txt")

    def recover():
        live.write("since.md", "typed after the kill")
        live.up()
        assert state() in ((KEPT, ["saved.txt"]), ([*KEPT, "later"], ["later.txt"]))
        (live.path / "since.md").unlink()

    live.write("saved.txt", "")
    live.orch("checkpoint", live.id, "saved")
    at_each(live, "restore", live.id, "saved", prepare=prepare, recover=recover, sample=8)
    git(live.path, "clean", "-fq")


if LONG:

    def test_import(live, tmp_path):
        def prepare():
            if live.notes() != KEPT:
                live.orch("restore", live.id, "before-import")

        def recover():
            live.up()
            assert live.notes() in (KEPT, [*KEPT, "dumped"])

        live.add_note("dumped")
        live.orch("export", live.id, str(tmp_path / "dump"))
        live.sql("delete from notes where text = 'dumped'")
        at_each(live, "import", live.id, str(tmp_path / "dump"), prepare=prepare, recover=recover)

    def test_up_with_an_added_migration(live):
        numbers, notes = count(100), list(KEPT)

        def add_migration():
            notes.append(f"migrated {(number := next(numbers))}")
            live.write(f"migrations/{number}_note.sql", f"insert into notes (text) values ('{notes[-1]}')")

        at_each(live, "up", live.id, prepare=add_migration, recover=lambda: up_with(live, notes))

    def test_up_that_carries_the_data_to_a_new_container(live):
        sizes = count(5)

        def change_settings():
            live.contract(database={"settings": {"work_mem": f"{next(sizes)}MB"}})

        at_each(live, "up", live.id, prepare=change_settings, recover=lambda: up_with(live, KEPT))
        live.commit()
