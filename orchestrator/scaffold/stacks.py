"""Finds the app in a repository, and the starter that suits it."""

import posixpath
import re

from orchestrator.scaffold import container, go, node, python, rails, wiring
from orchestrator.scaffold.draft import Draft
from orchestrator.scaffold.folder import Folder

MAX_FOLDERS = 40
_NOT_THE_APP = re.compile(r"\b(docs?|examples?|tests?)\b")
_DRIVER = re.compile(r"\bpgx?\b|postg|psycopg")
_DETECTORS = (python.detect, rails.detect, go.detect, node.detect)  # The others often have a package.json for assets.
MANIFESTS = "|".join([python.MANIFESTS, rails.MANIFESTS, go.MANIFESTS, node.MANIFESTS, container.MANIFESTS])


def framework(folder: Folder) -> Draft | None:
    """The starter for the app whose manifest is in this very folder."""
    return next(filter(None, (detect(folder) for detect in _DETECTORS)), None)


def inline(start: Folder) -> Draft:
    """A contract that needs no Compose file."""
    folder, stack, others = _find(start)
    draft = container.detect(folder, stack) or stack
    if not draft:
        todo = ["Fill in `app`, and add `install`, `migrate` and `seed`: no known framework or Dockerfile was found."]
        return Draft.start(start, "blank", todo=todo)
    if draft is stack:
        image = draft.template.keys["app"].keys["image"].value
        draft.guessed.insert(0, f"The app is {draft.framework}, on {image}, and listens on port {draft.port}.")
        if draft.folder.path != ".":
            draft.template.set("app.working_dir", draft.folder.path)
    if folder.path != ".":
        draft.guessed.append(f"The app is in {folder.path}" + (f", not in {' or '.join(others)}." if others else "."))
    if "migrate" not in draft.template.keys:
        draft.todo.append("Add `migrate`, unless the app makes its own tables: no migrations were recognised.")
    wiring.connect(draft)
    return draft


def _find(start: Folder) -> tuple[Folder, Draft | None, list[str]]:
    """The likeliest app at or below `start`, else the nearest above; and where the others are."""
    beneath = start.matching(rf"([^/.][^/]*/){{0,3}}({MANIFESTS})")
    paths = dict.fromkeys(start.from_root(posixpath.dirname(name)) for name in beneath)
    folders = [start.to(path) for path in paths if path == start.path or not _NOT_THE_APP.search(path)]
    folders = folders[:MAX_FOLDERS] or [each for each in start.upwards() if each.matching(MANIFESTS)][:1]
    found = [(folder, framework(folder)) for folder in folders]
    found = [(folder, stack) for folder, stack in found if stack or folder.matching(container.MANIFESTS)]
    if not found:
        return start, None, []

    def rank(candidate: tuple[Folder, Draft | None]) -> tuple[bool, ...]:
        folder, stack = candidate
        uses_database = stack and ("migrate" in stack.template.keys or _DRIVER.search(stack.dependencies))
        is_workspace = bool(folder.present("pnpm-workspace.yaml")) or '"workspaces"' in folder.read("package.json")
        return (bool(uses_database), not is_workspace, folder.path == start.path, stack is not None)

    folder, stack = max(found, key=rank)
    chosen = (folder.path, stack and stack.folder.path, ".")
    return folder, stack, [each.path for each, _ in found if each.path not in chosen]
