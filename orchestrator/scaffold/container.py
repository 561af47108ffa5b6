"""Projects whose Dockerfile says how to run them."""

import re
from dataclasses import replace

from orchestrator.scaffold.draft import Draft
from orchestrator.scaffold.folder import Folder
from orchestrator.scaffold.template import Template

MANIFESTS = r"Dockerfile(\.dev)?|dev\.Dockerfile"


def exposed_port(dockerfile: str) -> int | None:
    found = re.search(r"(?im)^EXPOSE\s+([1-9]\d{1,4})\b", dockerfile) or re.search(
        r"""(?im)^CMD.*(?:0\.0\.0\.0:|--port[ =",']+)([1-9]\d{1,4})""", dockerfile
    )
    return int(found[1]) if found and int(found[1]) < 65536 else None


def keep_fixture(stack: Draft | None, template: Template, dockerfile: str) -> None:
    """Gives a contract that runs the project's own image the framework's `migrate` and `seed`."""
    runner = re.search(r"""(?im)^CMD\W+(uv|poetry|pipenv)\W+run\b""", dockerfile)
    python = f"{runner[1]} run python " if runner else "python "
    for name in ("migrate", "seed"):
        # Go's migration tool comes from the starter's `install`, so it is not in the project's image.
        if stack and stack.framework != "Go" and name in stack.template.keys:
            template.keys[name] = stack.template.keys[name]
            for key in template.keys[name].keys.values():
                key.value, *key.lines = (line.replace("python ", python, 1) for line in [key.value, *key.lines])


def detect(folder: Folder, stack: Draft | None) -> Draft | None:
    """`stack` is the framework's own starter, which beats a Dockerfile that is made for production alone."""
    names = folder.present("Dockerfile.dev", "dev.Dockerfile", "Dockerfile")
    if not names:
        return None
    text = folder.read(names[0])
    path = folder.from_root(names[0])
    stage = re.search(r"(?im)^FROM\s.*\sAS\s+(dev|development)\s*$", text)
    for_production = len(re.findall(r"(?im)^FROM\s", text)) > 1 or re.search(r"(?im)^ENV\s.*production", text)
    runs_alone = re.search(r"(?im)^(CMD|ENTRYPOINT)\s", text) and re.search(r"(?im)^(COPY|ADD)\s", text)
    if stack and not (runs_alone and (stage or not for_production)):
        stack.guessed.append(f"{path} is not made to run the app in development, so it is unused.")
        return None
    template = Template().add("starters/dockerfile")
    draft = replace(stack, template=template, folder=folder) if stack else Draft(folder, template)
    keep_fixture(stack, template, text)
    build = {"dockerfile": names[0]} if names[0] != "Dockerfile" else {}
    build |= {"target": stage[1]} if stage else {}
    template.set("app.build", {"context": folder.path, **build} if build else folder.path)
    draft.port = exposed_port(text) or draft.port
    template.set("app.port", draft.port)
    draft.guessed = [f"{path} builds the app, which listens on port {draft.port}.", *draft.guessed]
    return draft
