"""Kills a command at the points where it changes something, and checks what can be done afterwards."""

from support.strangers import remains
from support.trees import LONG, git


def at_every_point(tree, arguments, *, prepare, recover, finely=LONG, until=None, sample=4):
    """The points come from a run that is left alone. `until` begins the first that is not wanted.

    `make test-long` kills at them all. `make test` kills at `sample` of them, evenly spread.
    """
    prepare()
    points = tree.points(*arguments, finely=finely)
    recover()
    if until:
        points = points[: next(index for index, point in enumerate(points) if point.startswith(until))]
    killed, missed = [], []
    for stretch in stretches(points, len(points) if LONG else sample):
        for point in stretch:
            try:
                prepare()
                is_met = tree.kill_at(point, *arguments, finely=finely)
                recover()
            except BaseException as error:
                error.add_note(f"orch {' '.join(arguments)} was killed {point}")
                raise
            (killed if is_met else missed).append(point)
            if is_met:
                break
    print(f"orch {' '.join(arguments)}: killed at {len(killed)} of {len(points)} points", *killed, sep="\n  ")
    # How often a health check is polled, say, differs from run to run.
    assert killed and len(missed) <= len(points) // 10, missed


def stretches(points, count):
    """Equal parts, each from its middle on. A point stands in for the one before it if a run does not come to that."""
    parts = (points[len(points) * number // count : len(points) * (number + 1) // count] for number in range(count))
    return [part[len(part) // 2 :] for part in parts]


def up_with(tree, notes):
    assert tree.up()["status"] == "ready"
    assert tree.notes() == notes


def down_leaves_nothing(tree, strangers):
    result = tree.json("down", tree.id, code=None)
    assert result["status"] == "removed" or result["error"]["code"] == "not-found", result
    assert remains(tree, strangers) == []
    assert git(tree.path, "status", "--porcelain", "--ignored", "--", ":!migrations", ":!*__pycache__*") == ""
    strangers.assert_untouched()
