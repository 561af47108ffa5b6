"""Finds the folder that holds an environment's record, and reads nothing from outside it."""

import os
import re
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

from orchestrator.core import identity, settings, state
from orchestrator.core.errors import OrchError
from orchestrator.core.masking import Masker
from orchestrator.core.records import Json
from orchestrator.core.state import StateFolder
from orchestrator.git.place import Place
from orchestrator.git.worktree import Worktree, known_key
from orchestrator.report.text import visible

EVIDENCE_BYTES = 16_000
_READ_BYTES = 8 * EVIDENCE_BYTES
"""More is read than is shown, so that a secret is masked before it is cut."""
_SHAREABLE = re.compile(r"receipt\.json|judgement\.json|trace\.jsonl|logs/[^/\0]+\.log|screenshots/[^/\0]+\.png")
"""The browser's profile and the checkpoints lie beside these, and hold secrets."""


@dataclass(frozen=True)
class Evidence:
    """An environment's own folder, or one of its archives."""

    owner: StateFolder
    path: Path

    @property
    def is_archive(self) -> bool:
        return self.path != self.owner.path

    @cached_property
    def facts(self) -> Json:
        """Where the environment's worktree and clone were."""
        return state.read_json(self.path / "environment.json")

    @cached_property
    def mask(self) -> Masker:
        """What is saved was masked then. This knows what the files hold now, in the primary checkout too."""
        mask = Masker()
        for place in (self.facts.get("path"), self.facts.get("gitDir")):
            if isinstance(place, str):
                mask.learn_files(Path(place.removesuffix("/.git")), self.facts.get("envFiles", ()))
        return mask

    def file(self, name: str) -> Path | None:
        """Names come from files that anyone could have edited, so only a plain file, behind no link, is given."""
        path = self.path / name
        return path if _SHAREABLE.fullmatch(name) and os.path.isfile(path) and path.resolve() == path else None  # noqa: PTH113

    def files(self) -> list[str]:
        names = (path.relative_to(self.path).as_posix() for each in ("*", "*/*") for path in self.path.glob(each))
        return sorted(filter(self.file, names))

    def last_screenshot(self) -> Path | None:
        names = (f"screenshots/{path.name}" for path in self.path.glob("screenshots/*"))
        return max(filter(None, map(self.file, names)), key=lambda path: path.stat().st_mtime_ns, default=None)

    def document(self, name: str) -> Json:
        path = self.file(name)
        document: Json = visible(state.read_json(path), self.mask) if path else {}
        return document

    def log(self, evidence_id: str | None) -> str:
        """The saved text, or both ends of a long one."""
        path = self.file(f"logs/{evidence_id}.log") if evidence_id else None
        if not path:
            return ""
        size = path.stat().st_size
        with path.open("rb") as file:
            shown = self._masked(file.read(_READ_BYTES))
            file.seek(max(size - _READ_BYTES, 0))
            tail = self._masked(file.read())
        if size > _READ_BYTES or len(shown) > EVIDENCE_BYTES:
            head = shown[: EVIDENCE_BYTES // 4]
            gap = f"\n[{max(size, len(shown)) - EVIDENCE_BYTES:,} bytes are left out]\n"
            shown = head + gap.encode() + tail[len(head) - EVIDENCE_BYTES :]
        return str(visible(shown.decode(errors="replace"), self.mask)).rstrip()

    def _masked(self, data: bytes) -> bytes:
        return self.mask(data.decode(errors="replace")).encode()


def locate(environment_id: str | None, folder: Path) -> Evidence:
    """Without an ID it is the worktree's own environment, or the one that it had last."""
    here = Worktree.at(folder) if environment_id is None else None
    place = Place.of(here) if here else Place.find(folder)
    name = "*" if environment_id is None else identity.checked(environment_id)
    pattern = f"{name}-{place.repository if place else '?' * 10}"
    names = {path.name for root in ("environments", "archive") for path in (settings.home() / root).glob(pattern)}
    found = list(filter(None, (latest(StateFolder(*each.rsplit("-", 1))) for each in sorted(names))))
    if here:
        found = _own(found, here)
    if len(found) > 1 and here:
        ids = ", ".join(each.owner.environment for each in found)
        raise OrchError("usage", f"This worktree has several environments: {ids}.", "Name one of them.")
    if len(found) > 1:
        raise OrchError("usage", f"Several clones have had a {environment_id}.", "Run the command in one of them.")
    if not (found and found[0].file("receipt.json")):
        subject = environment_id or "this worktree"
        raise OrchError("not-found", f"There is no receipt for {subject}.", "Run `orch up`, which writes one.")
    return found[0]


def _own(found: list[Evidence], here: Worktree) -> list[Evidence]:
    def has_failed_here(evidence: Evidence) -> bool:
        """An `up` that fails before it has claimed anything leaves only its receipt."""
        checkout = None if evidence.facts or evidence.is_archive else evidence.document("receipt.json").get("worktree")
        return isinstance(checkout, dict) and checkout.get("path") == str(here.path)

    ours = (known_key(here.git_dir), "work")
    bound = [each for each in found if (each.facts.get("worktree"), each.facts.get("purpose")) == ours]
    live = [each for each in bound if not each.is_archive] or list(filter(has_failed_here, found))
    return live or sorted(bound, key=lambda each: each.path.name)[-1:]


def latest(owner: StateFolder) -> Evidence | None:
    """An environment that exists hides its archives, which are about earlier ones of that name."""
    live = Evidence(owner, owner.path)
    if live.facts or live.file("receipt.json"):
        return live
    archives = [Evidence(owner, path) for path in sorted(owner.archives.glob("*"), reverse=True)]
    kept = [each for each in archives if each.file("receipt.json")]
    # A later `down --worktree` leaves a receipt of no run at all.
    return next((each for each in kept if each.document("receipt.json").get("phases") != []), kept[0] if kept else None)
