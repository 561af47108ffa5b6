"""What a step read when its snapshot was built, and which other files that snapshot therefore holds for."""

import posixpath
import re
from collections.abc import Collection, Mapping
from contextlib import suppress
from dataclasses import dataclass, field

from orchestrator.core import paths
from orchestrator.git.source import Selection, SourceMoved
from orchestrator.plan import calls
from orchestrator.plan.keys import CacheKeys

_EMPTY = "e69de29bb2d1d6434b8b29ae775ad8c2e48c5391"
_LINK = "120000"
_DIFFERS_ON_TOP = re.compile(
    rb"DeleteModel|RenameModel|AlterModelOptions|Permission|ContentType|\b(?:replaces|run_before)\b|(?i:add value)"
)
"""Django leaves content types and permissions after each run, and reorders for the next two. A new enum value cannot
be used in the transaction that adds it, and from nothing that may hold every migration."""
_VERSIONED = re.compile(r"(?P<series>(?:.*/)?)V?\d")


@dataclass(frozen=True)
class Reads:
    key: str
    """The snapshot's."""
    after: str
    """The key of the snapshot that it was built on."""
    day: str
    seconds: float
    files: dict[str, str]
    """Those that the step opened, with their entries in the manifest."""
    outline: str
    """The digest of the outline of all that it could see."""
    migrations: dict[str, str] = field(default_factory=dict)
    called: list[str] | None = None
    is_repeatable: bool = False
    """Run again on its own result, the step was seen to change nothing."""

    def why_not_start(self, changed: Collection[str], migrations: Mapping[str, str], read: calls.Read) -> str | None:
        """Why `migrate` may not start from this snapshot. `read` gives nothing for a file that has gone."""
        if altered := edited(self.migrations, migrations):
            return f"{paths.summary(altered, 3)} was edited or removed"
        added = sorted(migrations.keys() - self.migrations.keys())
        if needed := [name for name in changed if name not in migrations and self._may_need(name, read)]:
            return self.describe(needed)
        if early := [name for name in added if not self._comes_last(name, read(name))]:
            return f"{paths.summary(early, 3)} may do otherwise on a database that is already migrated"
        return None if self.is_repeatable else self.describe([*added, *changed])

    def describe(self, changed: Collection[str]) -> str:
        if read := [name for name in changed if name in self.files]:
            return f"it reads {paths.summary(read, 3)}, which has changed"
        return f"{paths.summary(sorted(set(changed)), 3)} was added or removed"

    def _may_need(self, name: str, read: calls.Read) -> bool:
        """A page or a module in another language that has come or gone counts where a glob may have taken its like."""
        if name.endswith(".py"):
            return calls.is_called(name, read(name), self.called)
        return not paths.is_reloadable(name) or any(_kind(each) == _kind(name) for each in self.files)

    def _comes_last(self, name: str, text: bytes) -> bool:
        """Tools order migrations by name or by number, but for Alembic, whose new ones name their parents."""
        if _DIFFERS_ON_TOP.search(text):
            return False
        found = _VERSIONED.match(name)
        series = found["series"] if found else name.removesuffix(posixpath.basename(name))
        others = [each for each in self.migrations if each.startswith(series)]
        return b"down_revision" in text or all(each < name and _numbers(each) <= _numbers(name) for each in others)


def called_by(keys: CacheKeys, stage: str, read: Collection[str]) -> list[str] | None:
    """The Python modules that a step may call, of those that it has read."""
    step = keys.plan.steps[stage]
    command = step.run if isinstance(step.run, str) else " ".join(step.run)
    with suppress(SourceMoved):  # The snapshot is still right for the files that it was built from.
        return calls.called_modules(command, keys.migrations if stage == "migrate" else (), read, keys.plan.source.read)
    return None


def sources(keys: CacheKeys, stage: str, read: Collection[str]) -> dict[str, str] | None:
    """The files that a step's result is made from, less the settings and what it only loads. None if unknown."""
    manifest = keys.inputs(keys.plan.steps[stage]).manifest
    names = sorted(manifest.keys() & read)
    if len(names) == len(manifest):
        return None
    called = called_by(keys, stage, names)
    return {
        name: manifest[name]
        for name in names
        if not (name in keys.migrations or calls.is_settings(name) or paths.is_dotenv(name))
        and (not name.endswith(".py") or calls.is_called(name, b"", called))
    }


def edited(known: Mapping[str, str], manifest: Mapping[str, str]) -> list[str]:
    return [name for name, facts in known.items() if manifest.get(name) != facts]


def globbed(known: Collection[str], manifest: Collection[str]) -> list[str]:
    """The files that a glob for these data files would take."""
    kinds = {_kind(name) for name in known if not paths.is_code(name)}
    return [name for name in manifest if _kind(name) in kinds] if kinds else []


def outline(files: Selection) -> Selection:
    """What a step can learn without opening a file: the names, the modes, which are empty, and where links lead."""
    return Selection.of(
        {
            name: facts if facts.startswith(_LINK) or facts.endswith(_EMPTY) else facts[:6]
            for name, facts in files.manifest.items()
        }
    )


def _kind(name: str) -> tuple[str, str]:
    return posixpath.dirname(name), posixpath.splitext(name)[1]


def _numbers(name: str) -> list[int]:
    return [int(digits) for digits in re.findall(r"\d+", name)]
