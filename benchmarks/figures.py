"""Samples, their medians, and how they stand against a target."""

import statistics
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal


@dataclass(frozen=True)
class Figure:
    samples: list[float]
    unit: str = "s"

    @property
    def median(self) -> float:
        return statistics.median(self.samples)


@dataclass(frozen=True)
class Target:
    """`faster` and `within` bound a ratio; `at most` and `at least` bound the figure itself."""

    kind: Literal["faster", "within", "at most", "at least"]
    bound: float

    def is_met_by(self, value: float) -> bool:
        return value >= self.bound if self.kind in ("faster", "at least") else value <= self.bound


@dataclass(frozen=True)
class Row:
    """The first figure is the one judged. Its baseline is the best of the others."""

    what: str
    figures: Mapping[str, Figure]
    target: Target | None = None

    @property
    def subject(self) -> Figure:
        return next(iter(self.figures.values()))

    @property
    def ratio(self) -> float | None:
        """How many times faster, for a `faster` target; otherwise how many times as long."""
        others = [figure.median for figure in list(self.figures.values())[1:]]
        if not others:
            return None
        is_speedup = self.target and self.target.kind == "faster"
        return min(others) / self.subject.median if is_speedup else self.subject.median / min(others)

    @property
    def is_met(self) -> bool | None:
        value = self.subject.median if self.ratio is None else self.ratio
        return self.target.is_met_by(value) if self.target else None
