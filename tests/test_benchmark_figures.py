"""The arithmetic and the tables of the benchmarks. Nothing here is timed."""

from pathlib import Path

import pytest

with pytest.MonkeyPatch.context() as importing:
    importing.syspath_prepend(Path(__file__).parents[1])
    from benchmarks.figures import Figure, Row, Target
    from benchmarks.tables import markdown
    from benchmarks.timing import Watch, interleave


def test_the_baseline_is_the_faster_peer():
    figures = {"orch": Figure([1, 9, 0.5]), "slow": Figure([8]), "fast": Figure([2])}
    assert markdown([Row("up", figures, Target("faster", 2.5))]).splitlines() == [
        "| What | orch | slow | fast | Samples | Ratio | Target |",
        "|---|---|---|---|---|---|---|",
        "| up | 1.00 s (0.50 to 9.00) | 8.00 s | 2.00 s | 3 | 2.00x as fast | 2.5x as fast: **missed** |",
    ]


@pytest.mark.parametrize(
    ("kind", "bound", "medians", "is_met"),
    [
        ("faster", 3, [1, 3], True),
        ("faster", 3, [3, 1], False),
        ("within", 1.25, [5, 4], True),
        ("within", 1.25, [6, 4], False),
        ("at most", 60, [60], True),
        ("at most", 60, [61], False),
        ("at least", 100, [100], True),
        ("at least", 100, [99], False),
    ],
)
def test_each_kind_of_target(kind, bound, medians, is_met):
    figures = {f"side {number}": Figure([median]) for number, median in enumerate(medians)}
    assert Row("", figures, Target(kind, bound)).is_met is is_met


def test_rows_with_the_same_columns_share_a_table():
    rows = [Row(what, {column: Figure([1])}) for what, column in ("ax", "by", "cx")]
    assert [len(table.splitlines()) for table in markdown(rows).split("\n\n")] == [4, 3]


def test_the_sides_take_turns_to_go_first():
    order = []
    interleave(3, {name: lambda _, name=name: order.append(name) for name in "abc"})
    assert "".join(order) == "abcbcacab"


def test_a_lap_that_fails_gives_no_time(monkeypatch):
    monkeypatch.setattr("os.sync", lambda: None)
    watch = Watch()
    with pytest.raises(ZeroDivisionError), watch("up"):
        _ = 1 / 0
    assert watch.laps == {}
