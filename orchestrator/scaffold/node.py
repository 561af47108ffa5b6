"""Node projects, with Prisma, Drizzle, Knex, Sequelize or a script of their own for migrations."""

import json
import posixpath
import re
import shlex
from typing import Any

from orchestrator.scaffold import devcontainer
from orchestrator.scaffold.draft import SOURCES, Draft
from orchestrator.scaffold.folder import Folder

MANIFESTS = r"package\.json"
_LOCKFILES = ("pnpm-lock.yaml", "yarn.lock", "bun.lock", "bun.lockb", "package-lock.json", "npm-shrinkwrap.json")
_SETTINGS = (".npmrc", ".yarnrc.yml", "pnpm-workspace.yaml")
_HOST_FLAGS = {"next": "--hostname", "vite": "--host", "astro": "--host", "nuxt": "--host", "react-router": "--host"}
_SOURCELESS_HOOK = re.compile(r"(npx )?(husky|prisma generate|patch-package|only-allow)[^&]*")


def detect(folder: Folder) -> Draft | None:
    package = _package(folder)
    scripts = _table(package, "scripts")
    script = next((name for name in ("dev", "start:dev", "start") if name in scripts), None)
    main = folder.present(str(package.get("main")), "server.js", "app.js", "index.js") if package else []
    if (not script and not main) or folder.present("artisan"):  # Laravel's scripts only build its assets.
        return None
    packages = _table(package, "dependencies") | _table(package, "devDependencies")
    schemas = folder.matching(r".*\.prisma") if "prisma" in packages else []
    draft = Draft.start(folder, "prisma" if schemas else "drizzle", framework="Node", dependencies=" ".join(packages))

    line = scripts.get(script or "", "")
    port = re.search(r"(?:--port[ =]|-p |PORT=)(\d{2,5})", line)
    listens = folder.first(r"\.listen\(\s*(?:\{\s*port:\s*)?(\d{4})\b", SOURCES)
    draft.port = int(port[1] if port else listens or 3000)
    command = f"npm run {script}" if script else f"node {shlex.quote(main[0])}"
    if server := re.search(rf"(?:^| )({'|'.join(_HOST_FLAGS)})(?: dev)?(?: -[^&|;]*)?$", line):
        command += f" -- {_HOST_FLAGS[server[1]]} 0.0.0.0 --port {draft.port}"
    draft.serve(f"node:{_version(folder, package)}", command)
    if server or re.search(r"nodemon|\bwatch\b|node-dev", line):
        draft.template.set("app.reload", True, "the server picks up edits by itself")
    _install(draft, scripts, packages, schemas)
    _fixture(draft, package, packages, schemas)
    return draft


def _package(folder: Folder) -> dict[str, Any]:
    try:
        package = json.loads(folder.read("package.json"))
    except ValueError:
        return {}
    return package if isinstance(package, dict) else {}


def _table(package: dict[str, Any], key: str) -> dict[str, str]:
    table = package.get(key)
    return {name: str(value) for name, value in table.items()} if isinstance(table, dict) else {}


def _version(folder: Folder, package: dict[str, Any]) -> str:
    if pinned := folder.pinned_version("node(?:js)?", ".nvmrc", ".node-version", parts=1):
        return pinned
    wanted = re.match(r"(>=?)?\D*(\d{1,2})", _table(package, "engines").get("node", ""))
    if not wanted:
        in_dockerfile = folder.first(r"^FROM node:(\d+)", "Dockerfile")
        return in_dockerfile or devcontainer.runtime_version(folder, "node", r"\d\d") or "20"
    return str(max(20, int(wanted[2]))) if wanted[1] else wanted[2]


def _install(draft: Draft, scripts: dict[str, str], packages: dict[str, str], schemas: list[str]) -> None:
    folder = draft.folder
    top = next((each for each in folder.upwards() if each.present(*_LOCKFILES)), folder)
    if top.path != folder.path and not (_package(top).get("workspaces") or top.present("pnpm-workspace.yaml")):
        top = folder
    lock = top.present(*_LOCKFILES)[:1]
    pinned = re.match(r"pnpm(@[\d.]+)", str(_package(top).get("packageManager")))
    match lock:
        case ["pnpm-lock.yaml"]:
            run = f"npm install --global pnpm{pinned[1] if pinned else ''} && pnpm install --frozen-lockfile"
        case ["yarn.lock"] if top.present(".yarnrc.yml"):
            run = "corepack enable && YARN_NODE_LINKER=node-modules yarn install --immutable"
        case ["yarn.lock"]:
            run = "yarn install --frozen-lockfile"
        case ["bun.lock" | "bun.lockb"]:
            run = "npm install --global bun && bun install --frozen-lockfile"
        case _:
            run = "npm ci" if lock else "npm install --no-package-lock"
    relative = folder.path_to(top)
    names = ["package.json", *lock, *top.present(*_SETTINGS), *top.matching(r"patches/.*|\.yarn/(releases|patches)/.*")]
    outputs = [top.from_root("node_modules")]
    if relative != ".":
        run = f"(cd {shlex.quote(relative)} && {run}) && mkdir -p node_modules"
        names += top.matching(r".*/package\.json")
        outputs.append(folder.from_root("node_modules"))
    inputs = [posixpath.join(relative, name) for name in names]
    local = [each.partition(":")[2] for each in packages.values() if re.fullmatch("(file|link):[^/].*", each)]
    inputs += [path for path in local if not folder.from_root(path).startswith("..")]
    if schemas:
        run += " && npx prisma generate"
        inputs += [*schemas, *folder.matching(r"prisma\.config\.\w+|tsconfig\.json")]
        for file, found in folder.search(r'^\s*output\s*=\s*"([^"]+)"', r".*\.prisma"):
            made = folder.from_root(posixpath.join(posixpath.dirname(file), found[1]))
            if "node_modules" not in made and not made.startswith(("/", "..")):
                outputs.append(made)
    hooks = [scripts[name] for name in ("preinstall", "install", "postinstall", "prepare") if name in scripts]
    needs_source = not all(map(_SOURCELESS_HOOK.fullmatch, hooks))
    draft.install(run, None if needs_source else inputs)
    draft.template.set("install.outputs", outputs)


def _fixture(draft: Draft, package: dict[str, Any], packages: dict[str, str], schemas: list[str]) -> None:
    folder = draft.folder
    template = draft.template
    scripts = _table(package, "scripts")
    own = next((name for name in ("db:migrate", "migrate", "migration:run") if name in scripts), None)
    if schemas:
        draft.framework = "Node with Prisma"
        if not folder.matching(r".*migrations/.*\.sql"):
            template.set("migrate.run", "npx prisma db push", "there are no migrations yet")
            template.drop("migrate.status")
    elif "drizzle-kit" in packages:
        draft.framework = "Node with Drizzle"
        if not folder.matching(r".*\.sql"):
            template.set("migrate.run", "npx drizzle-kit push", "there are no migrations yet")
        elif own:
            template.set("migrate.run", f"npm run {own}")
    elif own:
        template.set("migrate.run", f"npm run {own}")
    elif folder.matching(r"knexfile\.\w+"):
        template.set("migrate.run", "npx knex migrate:latest")
    elif "sequelize-cli" in packages:
        template.set("migrate.run", "npx sequelize-cli db:migrate")
    else:
        template.drop("migrate")
    if seed := next((name for name in ("db:seed", "seed") if name in scripts), None):
        template.set("seed.run", f"npm run {seed}")
    elif schemas and ("seed" in _table(package, "prisma") or folder.first(r"\bseed:", r"prisma\.config\.\w+")):
        template.set("seed.run", "npx prisma db seed")
