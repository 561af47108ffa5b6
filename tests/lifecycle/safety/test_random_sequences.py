"""Random commands over two clones of one name and two IDs, among strangers. Nothing foreign changes; nothing leaks."""

import os
import shutil
from dataclasses import dataclass, field

from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, invariant, rule, run_state_machine_as_test
from support.strangers import name_for, state_folder
from support.trees import LONG, Tree, git, labelled, remove_all_of

SEED = 7
KILL_POINTS = {
    "new": [
        "after engine POST /networks/create #1",
        "after engine POST /containers/*/start #1",
        "after engine exec #1",
    ],
    "down": ["after engine DELETE /containers/* #1", "after engine DELETE /networks/* #1"],
}


@dataclass
class Slot:
    """What the user may expect of one ID in one clone."""

    primary: Tree
    tree: Tree
    name: str
    state: str = "absent"
    """`absent`, `live`, or `unsure` after a kill."""
    notes: list[str] = field(default_factory=lambda: ["first"])

    def objects(self):
        home, repository = os.environ["ORCH_HOME"], self.name.rpartition("-")[2]
        return labelled(f"orch.home={home}", f"orch.environment={self.tree.id}", f"orch.repository={repository}")

    def has_folder(self):
        return state_folder(self.primary).exists()

    def gone(self):
        self.state, self.notes = "absent", ["first"]


class Commands(RuleBasedStateMachine):
    """It has one rule, because Hypothesis switches rules off at random and a quick run would then try few."""

    def __init__(self, slots, strangers, log):
        super().__init__()
        self.slots, self.strangers, self.log = slots, strangers, log
        self.touched, self.seen = None, [slot.objects() for slot in slots]

    @rule(data=st.data())
    def act(self, data):
        def choose(*options):
            return data.draw(st.sampled_from(options))

        slot = self.slots[choose(*range(len(self.slots)))]
        actions = {
            "absent": [self.new, self.new, self.kill],
            "unsure": [self.new, self.down, self.kill],
            "live": [self.new, self.down, self.kill, self.mend, self.reset, self.collect],
        }
        action = choose(self.look, *actions[slot.state])
        self.touched = None if action == self.look else slot
        self.log.append(f"{action.__name__} {slot.state} {slot.name}")
        action(slot, choose)

    def look(self, slot, _):
        listed = slot.tree.id in [each["environmentId"] for each in slot.primary.json("ls")]
        assert slot.state in ("unsure", "live" if listed else "absent")

    def new(self, slot, _):
        slot.primary.orch("new", slot.tree.id)
        self.arrived(slot)

    def mend(self, slot, choose):
        fault = choose("stop", "app", "db", "state")
        if fault == "stop":
            slot.tree.orch("stop")
        elif fault == "state":
            shutil.rmtree(state_folder(slot.primary))
        else:
            self.strangers.api.kill(f"{slot.name}-{fault}")
        slot.tree.orch(choose("up", "repair"))
        self.arrived(slot)

    def reset(self, slot, _):
        slot.tree.orch("reset")
        slot.notes = ["first"]
        self.arrived(slot)

    def kill(self, slot, choose):
        command = "down" if slot.state == "live" else "new"
        slot.primary.kill_at(choose(*KILL_POINTS[command]), command, slot.tree.id)
        slot.state = "unsure"

    def down(self, slot, choose):
        options = choose([], ["--worktree"])
        slot.primary.orch("down", slot.tree.id, *options)
        assert slot.tree.path.exists() != bool(options)
        slot.gone()

    def collect(self, slot, _):
        git(slot.primary.path, "worktree", "remove", str(slot.tree.path))
        slot.primary.orch("gc", *([] if LONG else ["--older-than", "1"]))  # Or the caches go, and are built again.
        slot.gone()

    def arrived(self, slot):
        notes = slot.tree.notes()
        assert notes == slot.notes or (slot.state == "unsure" and notes == ["first"])
        slot.state, slot.notes = "live", [*notes, f"note {len(self.log)}"]
        slot.tree.add_note(slot.notes[-1])

    @invariant()
    def nothing_foreign_changes(self):
        """To each environment, the others are foreign too."""
        self.strangers.assert_untouched()
        before, self.seen = self.seen, [slot.objects() for slot in self.slots]
        for slot, then, now in zip(self.slots, before, self.seen, strict=True):
            assert slot is self.touched or then == now

    @invariant()
    def nothing_leaks(self):
        for slot in self.slots:
            names = sorted(name.removeprefix(slot.name) for kind, name in slot.objects() if kind != "volume")
            assert slot.state != "absent" or not slot.objects()
            if slot.state != "unsure":
                assert (names, slot.has_folder()) == (
                    (["", "-app", "-db"], True) if slot.state == "live" else ([], False)
                )

    def teardown(self):
        for slot in self.slots:
            if slot.state != "absent":
                slot.primary.orch("down", slot.tree.id, "--worktree")
                slot.gone()
        self.nothing_leaks()


def test_random_sequences(primary, new_id, strangers, tmp_path, monkeypatch, request):
    """It has a home of its own, since `gc` looks at all that is in one."""
    monkeypatch.setenv("ORCH_HOME", str(tmp_path / "home"))
    request.addfinalizer(lambda: remove_all_of(tmp_path / "home"))
    ids, slots, log = [new_id(), new_id()], [], []
    for clone in (primary, Tree.repository(tmp_path / "notes")):
        for id in ids:
            owner = primary.at(clone.path, id)
            slots.append(Slot(owner, owner.made_by_new(id), name_for(owner)))
        strangers.look_alikes(owner)
    options = settings(
        max_examples=10 if LONG else 2,
        stateful_step_count=40 if LONG else 14,
        phases=[Phase.generate],
        deadline=None,
        database=None,
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(SEED)(lambda: Commands(slots, strangers, log)), settings=options)
    print(*log, sep="\n")
    assert len({line.split()[0] for line in log}) >= 4, log
