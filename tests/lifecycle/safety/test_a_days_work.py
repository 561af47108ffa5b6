"""A developer's day on one live environment, in a random order. A PASS holds from nothing, and no row is lost."""

import random
import re
import subprocess
from collections import Counter
from itertools import count

import pytest
from support.trees import LONG, git, prune

COLUMNS = """
select table_name || '.' || column_name || ' ' || data_type
from information_schema.columns where table_schema = 'public'
"""


class Day:
    """Each step is a few things that the developer does, and then an `up` or a `health`."""

    def __init__(self, tree, new_id, chance):
        self.tree, self.new_id, self.chance = tree, new_id, chance
        self.seen = Counter()
        self.numbers = count(2)
        self.rows, self.checkpoints, self.judged = [], {}, {}
        self.is_running = True
        tree.up()

    def step(self):
        """What has been done least comes first, so that even a short day has everything."""
        chance = self.chance
        actions = [self.edit_app, self.add_migration, self.edit_migration, self.rename_migration, self.stash]
        actions += [self.switch_branch, self.stop, self.prune, self.reset, self.restore]
        if self.is_running:
            actions += [self.migrate_by_hand, self.drop_by_hand, self.install_by_hand, self.checkpoint]
        for _ in range(2):
            action = min(chance.sample(actions, len(actions)), key=lambda each: self.seen[each.__name__])
            if self.is_running or action.__name__ not in ("migrate_by_hand", "drop_by_hand", "install_by_hand"):
                self.seen[action.__name__] += 1
                print(action.__name__)
                action()
        self.judge("health" if self.is_running and chance.random() < 0.25 else "up")

    def judge(self, command):
        tree = self.tree
        receipt = tree.json(command, tree.id, code=None)
        print(command, receipt["status"], (receipt["error"] or {}).get("message"))
        self.seen[receipt["status"]] += 1
        if receipt["status"] == "ready":
            self.is_running = True
            assert set(tree.sql(COLUMNS)) >= self.from_nothing()
        elif command == "up":
            self.is_running = tree.orch("exec", tree.id, "--", "true", code=None).returncode == 0
        if self.is_running:
            assert [note for note in tree.notes() if note != "first"] == self.rows
            self.rows = [*self.rows, f"row {next(self.numbers)}"]
            tree.add_note(self.rows[-1])
        if receipt["status"] != "ready" and command == "up":
            self.mend()

    def from_nothing(self):
        """The columns of a new environment from the same files, which must be ready."""
        files = tuple((path.name, path.read_text()) for path in [self.tree.path / "app.py", *self.migrations()])
        if files not in self.judged:
            git(self.tree.path, "add", "-A")
            other = self.tree.branch(self.new_id())
            git(other.path, "read-tree", "--reset", "-u", git(self.tree.path, "write-tree"))
            other.up()
            self.judged[files] = set(other.sql(COLUMNS))
            other.orch("down", other.id)
        return self.judged[files]

    def mend(self):
        self.write_app(broken=False)
        self.reset()

    def migrations(self):
        return sorted(self.tree.path.glob("migrations/*.sql"))

    def write_app(self, *, broken, imports="os"):
        text = (self.tree.path / "app.py").read_text()
        text = re.sub('PASSWORD = ".*', f'PASSWORD = "{"wrong" if broken else "fixture"}"', text)
        self.tree.write("app.py", re.sub("(?m)^import os.*", f"import {imports}", text))

    def edit_app(self):
        self.write_app(broken=self.chance.random() < 0.5)

    def add_migration(self):
        number = next(self.numbers)
        self.tree.write(f"migrations/{number:03}_more.sql", f"alter table notes add if not exists c{number} int")

    def own_migration(self):
        if not self.migrations()[1:]:
            self.add_migration()
        return self.chance.choice(self.migrations()[1:])

    def edit_migration(self):
        path = self.own_migration()
        path.write_text(re.sub(r"c\d+", f"c{next(self.numbers)}", path.read_text()))

    def rename_migration(self):
        path = self.own_migration()
        path.rename(path.with_name(f"{next(self.numbers):03}_renamed.sql"))

    def migrate_by_hand(self):
        self.add_migration()
        self.tree.orch("exec", self.tree.id, "--", "python", "manage.py", "migrate")

    def drop_by_hand(self):
        self.tree.sql("alter table notes drop if exists " + re.search(r"c\d+", self.own_migration().read_text())[0])

    def install_by_hand(self):
        self.tree.sh('folder=$(python -m site --user-site); mkdir -p "$folder"; touch "$folder/by_hand.py"')
        self.write_app(broken=False, imports="os, by_hand")

    def stash(self):
        git(self.tree.path, "stash", "push", "--include-untracked")
        if self.chance.random() < 0.5:
            subprocess.run(["git", "stash", "pop"], cwd=self.tree.path, capture_output=True)
        git(self.tree.path, "stash", "clear")

    def switch_branch(self):
        git(self.tree.path, "add", "-A")
        git(self.tree.path, "commit", "-q", "--allow-empty", "-m", "Work")
        git(self.tree.path, "switch", "-qc", self.new_id(), self.chance.choice(["HEAD", "main"]))

    def stop(self):
        self.tree.orch("stop", self.tree.id)
        self.is_running = False

    def prune(self):
        prune(self.tree)
        self.is_running = False

    def checkpoint(self):
        name = f"saved-{next(self.numbers)}"
        self.tree.orch("checkpoint", self.tree.id, name)
        self.checkpoints[name] = self.rows

    def reset(self):
        self.replace(["reset", self.tree.id], "before-reset", [])

    def restore(self):
        if not self.checkpoints:
            self.checkpoint()
        name = self.chance.choice(sorted(self.checkpoints))
        self.replace(["restore", self.tree.id, name], "before-restore", self.checkpoints[name])

    def replace(self, command, kept_as, rows):
        """One that fails has changed nothing."""
        if self.tree.orch(*command, code=None).returncode == 0:
            self.checkpoints[kept_as] = self.rows
            self.rows = rows
            self.is_running = True
        else:
            self.is_running = self.tree.orch("exec", self.tree.id, "--", "true", code=None).returncode == 0


@pytest.mark.parametrize("seed", range(6) if LONG else [0])
def test_a_days_work(primary, new_id, seed):
    day = Day(primary.branch(new_id()), new_id, random.Random(seed))
    for _ in range(30 if LONG else 10):
        day.step()
    assert len(day.seen) == 16, f"Some action or verdict never came up: {day.seen}"
