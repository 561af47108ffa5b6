"""A Procfile's processes."""

import re

from orchestrator.contract.references import RESERVED
from orchestrator.scaffold.draft import Draft
from orchestrator.scaffold.folder import Folder

_NOT_WORKERS = ("web", "release", "postdeploy", "redis", "mail", "s3", *RESERVED)


def processes(folder: Folder) -> dict[str, str]:
    names = folder.present("Procfile.dev", "Procfile")
    return dict(re.findall(r"(?m)^([a-zA-Z][\w-]*):[ \t]*(\S.*?)\s*$", folder.read(names[0]))) if names else {}


def add_workers(draft: Draft) -> None:
    for name, command in processes(draft.folder).items():
        if name in _NOT_WORKERS:
            continue
        if re.match(r"(npm|npx|yarn|pnpm|bun)\b", command) and not draft.framework.startswith("Node"):
            draft.todo.append(f"The Procfile's `{name}` is left out: it needs Node, which the app's image lacks.")
        else:
            draft.template.set(("services", name, "command"), command)
            draft.optional[name] = ""
            draft.guessed.append(f"`{name}` is a worker, as in the Procfile.")
