"""Kills a command at each point where it changes something, and checks what can be done afterwards."""

from support.strangers import remains
from support.trees import LONG, git


def at_every_point(tree, arguments, *, prepare, recover, finely=LONG, until=None, every=1):
    """The points come from a run that is left alone. `until` begins the first that is not wanted.

    With `every` above 1, only some are tried.
    """
    prepare()
    points = tree.points(*arguments, finely=finely)
    recover()
    if until:
        points = points[: next(index for index, point in enumerate(points) if point.startswith(until))]
    points = points[::every]
    missed = []
    for point in points:
        try:
            prepare()
            missed += [] if tree.kill_at(point, *arguments, finely=finely) else [point]
            recover()
        except BaseException as error:
            error.add_note(f"orch {' '.join(arguments)} was killed {point}")
            raise
    print(f"orch {' '.join(arguments)}: {len(points)} points, {len(missed)} not met again", *points, sep="\n  ")
    # How often a health check is polled, say, differs from run to run.
    assert len(missed) <= len(points) // 10 < len(points), missed


def up_with(tree, notes):
    assert tree.up()["status"] == "ready"
    assert tree.notes() == notes


def down_leaves_nothing(tree, strangers):
    result = tree.json("down", tree.id, code=None)
    assert result["status"] == "removed" or result["error"]["code"] == "not-found", result
    assert remains(tree, strangers) == []
    assert git(tree.path, "status", "--porcelain", "--ignored", "--", ":!migrations", ":!*__pycache__*") == ""
    strangers.assert_untouched()
