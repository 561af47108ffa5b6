"""Finds the app in a repository, and the starter that suits it."""

import posixpath
import re

from orchestrator.core.bundled import bundled
from orchestrator.scaffold import container, database, go, node, procfile, python, rails
from orchestrator.scaffold.draft import Draft
from orchestrator.scaffold.folder import Folder

MAX_FOLDERS = 40
_NOT_THE_APP = re.compile(r"\b(docs?|examples?|tests?)\b")
_DETECTORS = (python.detect, rails.detect, go.detect, node.detect)  # The others often have a package.json for assets.
MANIFESTS = "|".join([python.MANIFESTS, rails.MANIFESTS, go.MANIFESTS, node.MANIFESTS, container.MANIFESTS])


def starters() -> list[str]:
    return sorted(file.stem for file in bundled("compose-templates").glob("starters/*.yml"))


def framework(folder: Folder, starter: str | None = None) -> Draft | None:
    """The starter for the app whose manifest is in this very folder."""
    if starter in ("django", "fastapi", "flask"):
        return python.detect(folder, starter)
    found = filter(None, (detect(folder) for detect in _DETECTORS))
    return next((each for each in found if starter in (None, "dockerfile", each.starter)), None)


def bare(start: Folder, starter: str) -> Draft:
    """A starter as it is shipped, for a project in which nothing was recognised."""
    draft = Draft.start(start, starter)
    if starter != "blank":
        draft.todo.append(f"Check each key: no {starter} project was recognised, so the starter is as it is shipped.")
        return draft
    reason = "Laravel has no starter" if start.present("artisan") else "no known framework or Dockerfile was found"
    draft.todo.append(f"Fill in `app`, and add `install`, `migrate` and `seed`: {reason}.")
    if command := procfile.processes(start).get("web"):
        draft.template.set("app.command", command)
    return draft


def find(start: Folder, starter: str | None = None) -> tuple[Folder, Draft | None, list[str]]:
    """The likeliest app at or below `start`, else the nearest above; and where the others are."""
    beneath = start.matching(rf"([^/.][^/]*/){{0,3}}({MANIFESTS})")
    paths = dict.fromkeys(start.from_root(posixpath.dirname(name)) for name in beneath)
    folders = [start.to(path) for path in paths if path == start.path or not _NOT_THE_APP.search(path)]
    folders = folders[:MAX_FOLDERS] or [each for each in start.upwards() if each.matching(MANIFESTS)][:1]
    found = [(folder, framework(folder, starter)) for folder in folders]
    found = [(folder, stack) for folder, stack in found if stack or folder.matching(container.MANIFESTS)]
    if not found:
        return start, None, []

    def rank(candidate: tuple[Folder, Draft | None]) -> tuple[bool, ...]:
        folder, stack = candidate
        uses_database = stack and ("migrate" in stack.template.keys or database.DRIVER.search(stack.dependencies))
        is_workspace = bool(folder.present("pnpm-workspace.yaml")) or '"workspaces"' in folder.read("package.json")
        return (bool(uses_database), not is_workspace, folder.path == start.path, stack is not None)

    folder, stack = max(found, key=rank)
    chosen = (folder.path, stack and stack.folder.path, ".")
    return folder, stack, [each.path for each, _ in found if each.path not in chosen]
