"""Finds the snapshots that hold for the present files, and says why the others do not.

What each step read is kept under `ORCH_HOME`. Without that, only a snapshot of the very same inputs is found.
"""

import os
from collections.abc import Iterable
from contextlib import suppress
from dataclasses import asdict, dataclass, replace
from functools import cache as memoized
from pathlib import Path

from orchestrator.core import cache, state
from orchestrator.core.identity import digest
from orchestrator.git.source import Selection, changes
from orchestrator.plan import reads
from orchestrator.plan.keys import CacheKeys
from orchestrator.plan.reads import Reads
from orchestrator.runtime.cached_layers import CachedLayers
from orchestrator.runtime.provisioner import Provisioner

_LOOKED_AT = 24
"""How many of a step's records are tried, the last used first."""


@dataclass(frozen=True)
class Found:
    key: str
    layers: list[str]
    reads: Reads | None = None
    """Not looked up for one that was built from these very files."""


class Reuse:
    def __init__(self, keys: CacheKeys, provisioner: Provisioner) -> None:
        self._keys = keys
        self._provisioner = provisioner
        self._outline = memoized(lambda stage: reads.outline(self._inputs(stage)))
        self._records = memoized(self._load)
        self._come_or_gone = memoized(self._compare_outline)

    def cached(self, stage: str, key: str) -> CachedLayers:
        return CachedLayers(self._provisioner.runtime, self._provisioner.cache_entry(stage, key))

    def current(self, stage: str, after: str) -> Found | None:
        """A snapshot on the one with the key `after`, made by a run of the step that read nothing that has changed."""
        key = self._keys.snapshot_key(stage, after)
        if layers := self.cached(stage, key).find():
            return Found(key, layers)
        return self._first(stage, (each for each in self._records(stage) if not self.why_stale(stage, each, after)))

    def earlier(self) -> Found | None:
        """The snapshot with the most migrations that `migrate` may start from."""
        records = sorted(self._records("migrate"), key=lambda each: -len(each.migrations))
        return self._first("migrate", (each for each in records if not self._why_not_start(each)))

    def refute(self) -> None:
        """Notes that, with these files, `migrate` has changed a snapshot. So code that it only loads has an effect."""
        cache.keep_verdict(self._refutation, "it changes the snapshot")

    @property
    def is_refuted(self) -> bool:
        return cache.verdict(self._refutation) is not None

    @property
    def _refutation(self) -> str:
        return digest("on top", self._keys.snapshot_key("migrate", self._keys.cluster_key))

    def last(self, stage: str) -> Reads | None:
        return next(iter(self._records(stage)), None)

    def has_same_outline(self, stage: str, record: Reads) -> bool:
        return record.outline == self._outline(stage).digest

    def why_not(self, stage: str, after: str) -> str:
        """Why the step has to run from the stage before, told of the record that comes nearest."""
        if not (records := self._records(stage)):
            return "it has not run with this command, image and settings"
        nearest = min(records, key=lambda each: (each.after != after, len(self._changed(stage, each))))
        why_stale = self.why_stale(stage, nearest, after)
        if why_stale and stage == "migrate":
            return f"{self._why_not_start(nearest) or why_stale}; it started from nothing"
        return why_stale or "its snapshot has gone"

    def is_asked_again(self, stages: Iterable[str]) -> bool:
        """Whether an earlier run had the files that these steps are likely to read. It notes that this one has."""
        likely: list[object] = []
        for stage in stages:
            last = self.last(stage)
            files = list(map(self._inputs(stage).manifest.get, last.files if last else ()))
            likely += [self._keys.step_key(stage), self._outline(stage).digest, files]
        key = digest("asked", self._provisioner.owner.repository, self._keys.day, self._keys.migrations, likely)
        was_asked = cache.verdict(key) is not None
        cache.keep_verdict(key, "asked")
        return was_asked

    def keep(self, stage: str, key: str, after: str, seconds: float, read: list[str], earlier: Reads | None) -> Reads:
        """Notes what a step has read. A snapshot that it ran on top of brings what was read for that."""
        manifest = self._inputs(stage).manifest
        names = sorted(manifest.keys() & {*read, *(earlier.files if earlier else ())})
        outline = self._outline(stage)
        record = Reads(key, after, self._keys.day, seconds, {name: manifest[name] for name in names}, outline.digest)
        if stage == "migrate":
            is_repeatable = bool(earlier and earlier.is_repeatable)
            called = None if self.is_refuted else reads.called_by(self._keys, stage, names)
            record = replace(record, migrations=self._keys.migrations, called=called, is_repeatable=is_repeatable)
        self._folder(stage).mkdir(exist_ok=True)
        (self._folder(stage) / outline.digest).write_bytes(outline.listing)
        state.write_json(self._path(stage, record), asdict(record))
        return record

    def _first(self, stage: str, records: Iterable[Reads]) -> Found | None:
        for record in records:
            if layers := self.cached(stage, record.key).find():
                with suppress(FileNotFoundError):
                    os.utime(self._path(stage, record))
                return Found(record.key, layers, record)
        return None

    def why_stale(self, stage: str, record: Reads, after: str) -> str | None:
        altered = changes(record.migrations, self._keys.migrations) if stage == "migrate" else []
        if record.after != after:
            return "`migrate` has changed the database that it runs on"
        if changed := self._changed(stage, record) or altered:
            return record.describe(changed)
        is_outdated = stage == "seed" and record.day != self._keys.day
        return "seeds use the clock, and the date has changed" if is_outdated else None

    def _why_not_start(self, record: Reads) -> str | None:
        return record.why_not_start(self._changed("migrate", record), self._keys.migrations, self._read)

    def _changed(self, stage: str, record: Reads) -> list[str]:
        """The files that it read and that differ, and those that have come or gone."""
        edited = reads.edited(record.files, self._inputs(stage).manifest)
        if self.has_same_outline(stage, record):
            return edited
        return sorted({*edited, *self._come_or_gone(stage, record.outline)})

    def _compare_outline(self, stage: str, outline: str) -> list[str]:
        with suppress(OSError):
            then = Selection.listed((self._folder(stage) / outline).read_bytes())
            if then.digest == outline:
                return changes(then.manifest, self._outline(stage).manifest)
        return ["a file"]

    def _load(self, stage: str) -> list[Reads]:
        """A record that is damaged, or that `gc` has just removed, is passed over."""
        found = []
        with suppress(OSError):
            newest_first = sorted(self._folder(stage).glob("*.json"), key=lambda path: -path.stat().st_mtime)
            for path in newest_first[:_LOOKED_AT]:
                with suppress(TypeError):
                    found.append(Reads(**state.read_json(path)))
        return found

    def _read(self, name: str) -> bytes:
        is_there = name in self._inputs("migrate").manifest or name in self._keys.migrations
        return self._keys.plan.source.read(name) if is_there else b""

    def _inputs(self, stage: str) -> Selection:
        return self._keys.inputs(self._keys.plan.steps[stage])

    def _path(self, stage: str, record: Reads) -> Path:
        return self._folder(stage) / f"{digest(record.key, record.files, record.outline)}.json"

    def _folder(self, stage: str) -> Path:
        return cache.folder("verdicts") / digest(
            "reads", self._provisioner.owner.repository, self._keys.step_key(stage)
        )
