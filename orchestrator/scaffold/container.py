"""Projects whose Dockerfile says how to run them."""

import posixpath
import re

from orchestrator.scaffold.draft import Draft
from orchestrator.scaffold.folder import Folder

MANIFESTS = r"Dockerfile(\.dev)?|dev\.Dockerfile"
_DEPENDENCIES = {r"\b(npm|yarn|pnpm|bun)\b": "node_modules", r"\buv sync\b|\.venv": ".venv"}
_KEEPS_FILES = re.compile(
    r"(?i)RUN\s+(chown|useradd|adduser|addgroup|groupadd|apt|apk|pip install -r|npm (ci|install))"
)


def exposed_port(dockerfile: str) -> int | None:
    found = re.search(r"(?im)^EXPOSE\s+([1-9]\d{1,4})\b", dockerfile) or re.search(
        r"""(?im)^CMD.*(?:0\.0\.0\.0:|--port[ =",']+)([1-9]\d{1,4})""", dockerfile
    )
    return int(found[1]) if found and int(found[1]) < 65536 else None


def keep_fixture(stack: Draft | None, draft: Draft, dockerfile: str) -> None:
    """Gives a contract that runs the project's own image the framework's `migrate` and `seed`."""
    if runner := re.search(r"""(?im)^CMD\W+(uv|poetry|pipenv)\W+run\b""", dockerfile):
        draft.python = f"{runner[1]} run python"
    # Go's migration tool comes from the starter's `install`, so it is not in the project's image.
    if not stack or stack.framework == "Go":
        return
    for step in ("migrate", "seed"):
        for key, value in (stack.template.get(step) or {}).items():
            own = value.replace("python ", f"{draft.python} ", 1) if isinstance(value, str) else value
            draft.template.set((step, key), own)


def detect(folder: Folder, stack: Draft | None) -> Draft | None:
    """`stack` is the framework's own starter."""
    names = folder.present("Dockerfile.dev", "dev.Dockerfile", "Dockerfile")
    if not names:
        return None
    text = folder.read(names[0])
    stage = re.search(r"(?ims)^FROM\s[^\n]*\sAS\s+(dev|development)\s*$.*?(?=^FROM\s|\Z)", text)
    draft = Draft.around(stack, folder, "dockerfile")
    template = draft.template
    keep_fixture(stack, draft, text)
    build = {"dockerfile": names[0]} if names[0] != "Dockerfile" else {}
    build |= {"target": stage[1]} if stage else {}
    template.set("app.build", {"context": folder.path, **build} if build else folder.path)
    draft.port = exposed_port(text) or draft.port
    template.set("app.port", draft.port)
    draft.guessed.append(f"{folder.from_root(names[0])} builds the app, which listens on port {draft.port}.")
    if place := _place_of_source(text[: stage.end()] if stage else text, is_for_development=bool(stage)):
        kept = [posixpath.join(place, name) for sign, name in _DEPENDENCIES.items() if re.search(sign, text)]
        source = "." if folder.path == "." else f"./{folder.path}"
        template.set("app.volumes", [f"{source}:{place}", *kept], "edits show at once")
        template.keys["app"].keys["workspace"].comment = ""
    return draft


def suits_development(draft: Draft) -> bool:
    return bool(draft.template.get("app.volumes"))


def _place_of_source(dockerfile: str, *, is_for_development: bool) -> str | None:
    """Where the image has the whole source, if the worktree can be mounted there and hide nothing that was built."""
    is_staged = len(re.findall(r"(?im)^FROM\s", dockerfile)) > 1
    if not is_for_development and (is_staged or re.search(r"(?im)^ENV\s.*production", dockerfile)):
        return None
    copy = re.search(r"(?im)^(?:COPY|ADD)\s+(?:--chown\S+\s+)?\./?\s+([\w./-]+)\s*$", dockerfile)
    if not copy or not re.search(r"(?im)^(CMD|ENTRYPOINT)\s", dockerfile):
        return None
    if not all(map(_KEEPS_FILES.match, re.findall(r"(?im)^RUN\s.*", dockerfile[copy.end() :]))):
        return None
    folders = re.findall(r"(?im)^WORKDIR\s+(\S+)", dockerfile[: copy.start()])
    place = posixpath.normpath(posixpath.join("/", *folders, copy[1]))
    return place if re.fullmatch(r"(/[\w.-]+)+", place) else None
