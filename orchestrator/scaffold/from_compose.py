"""Projects that have a Compose file."""

import posixpath
import re
from contextlib import suppress
from dataclasses import replace

from orchestrator.contract.compose import mounts
from orchestrator.contract.compose.database import is_postgres
from orchestrator.contract.compose.files import default_files
from orchestrator.contract.compose.merge import translate
from orchestrator.contract.compose.project import Entries, Project
from orchestrator.core import paths
from orchestrator.core.errors import OrchError
from orchestrator.scaffold import container, stacks
from orchestrator.scaffold.draft import Draft
from orchestrator.scaffold.folder import Folder
from orchestrator.scaffold.template import Template
from orchestrator.scaffold.wiring import EXAMPLES

_DEVELOPMENT_FILE = r"(docker/)?(docker-)?compose[.-](dev|development|local)\.ya?ml|docker/(docker-)?compose\.ya?ml"
_APP_NAMES = ("web", "app", "api", "backend", "server", "django", "rails")
_ONE_SHOT = re.compile(r"migrat|seed|\binit\b|setup|create.?bucket")
_MIGRATES = re.compile(r"migrat|(alembic|db)\W+upgrade|db:(prepare|setup)|db push|prestart")


def find(start: Folder) -> tuple[Project, list[str]] | None:
    """The nearest project, and what `compose.files` must be for it."""
    for folder in start.upwards():
        found = default_files(start.root, start.root / folder.path)
        files = [file.relative_to(start.root).as_posix() for file in found]
        if files and folder.path == ".":
            return Project(start.root), []
        if files := files or [folder.from_root(name) for name in folder.matching(_DEVELOPMENT_FILE)[:1]]:
            return Project(start.root, files), files
    return None


def database_image(project: Project) -> str | None:
    images = [each["image"] for each in project.services.values() if is_postgres(each) and "build" not in each]
    return next((image for image in images if "bitnami" not in image), None)


def detect(start: Folder, project: Project, files: list[str]) -> Draft | None:
    """None if the project runs only what the app needs, such as its database, and not the app."""
    databases = [name for name, service in project.services.items() if is_postgres(service)]
    if not (app := _app(start, project, databases)):
        return None
    service = project.services[app]
    folder = start.to(_app_code(start, project, service) or ".")
    stack = stacks.framework(folder)
    template = Template().add("starters/compose")
    draft = replace(stack, template=template, todo=[], guessed=[]) if stack else Draft(folder, template)
    databases.sort(key=lambda name: (name not in service.get("depends_on", {}), "test" in name))
    section: Entries = {"files": files, "app": app} if files else {"app": app}
    if databases:
        section["database"] = databases[0]
    database = f"`{databases[0]}` its database" if databases else "as none is Postgres, orch adds the database"
    draft.guessed.append(f"The Compose service `{app}` is the app, and {database}.")
    document = _resolve_refusals(draft, project, section)
    for key, value in section.items():
        template.set(("compose", key), value)

    dockerfile = _dockerfile(start, project, service)
    if not document["app"].get("ports"):
        port = container.exposed_port(dockerfile) or draft.port
        template.set("app.port", port)
        draft.guessed.append(f"The app listens on port {port}.")
    _override_addresses(draft, project, service)
    for name, each in document["services"].items():
        if _ONE_SHOT.search(name.replace("_", "-")) and not each.get("once") and not each.get("ports"):
            template.set(("services", name, "once"), True)
            draft.guessed.append(f"`{name}` runs once and exits.")
    _fixture(draft, stack, document, dockerfile)
    examples = start.to(".").present(*EXAMPLES)
    if examples and not (start.root / ".env").exists():
        draft.todo.append(f"Copy {examples[0]} to .env if the Compose file takes `${{...}}` values from it.")
    return draft


def _override_addresses(draft: Draft, project: Project, app: Entries) -> None:
    """Overrides the variables that take the app to be at its fixed port on localhost."""
    published = {str(port.get("published")) for port in app.get("ports", [])}
    with suppress(ValueError):  # Its `env_file` may be one that was replaced.
        for name, value in project.environment(app).items():
            own = re.fullmatch(r"http://(?:localhost|127\.0\.0\.1)(?::(\d+))?(/[\w/-]*)?", value)
            if own and (own[1] or "80") in published:
                draft.template.set(("app", "environment", name), f"${{APP_URL}}{own[2] or ''}", "each has its own port")
            elif name.endswith("ALLOWED_HOSTS") and not re.search(r"\*|(?<!\w)\.localhost", value):
                draft.template.set(("app", "environment", name), "*", "an environment's address is <id>.localhost")


def _fixture(draft: Draft, stack: Draft | None, document: Entries, dockerfile: str) -> None:
    """Adds `migrate` and `seed`. A seed runs before any service does, so it needs the migrations as a step."""
    app = document["app"]
    services = document["services"]
    commands = [
        *re.findall(r"(?im)^(?:CMD|ENTRYPOINT).*", dockerfile),
        *(f"{name} {each.get('command')}" for name, each in services.items()),
        str(app.get("command")),
    ]
    migrators = [
        name
        for name, each in services.items()
        if _MIGRATES.search(name)
        and each.get("command")
        and all(each.get(key) == app.get(key) for key in ("image", "build", "working_dir", "environment", "env_file"))
        and not (each.get("entrypoint") or re.search(r"(?im)^ENTRYPOINT", dockerfile))  # A step would skip it.
    ]
    if not migrators and _MIGRATES.search(" ".join(commands)):
        draft.checks = []  # They log in as the user of a `seed`.
        return
    container.keep_fixture(stack, draft.template, dockerfile)
    usual = ["seed"] if migrators else ["migrate", "seed"]
    draft.guessed += [f"`{step}` is {draft.framework}'s usual one." for step in usual if step in draft.template.keys]
    if migrators:
        command = services[migrators[0]]["command"]
        draft.template.set("migrate.run", command, "as a step it is cached, and `seed` follows")
        draft.guessed.append(f"`migrate` is the command of the service `{migrators[0]}`.")


def _app_code(start: Folder, project: Project, service: Entries) -> str | None:
    """The folder of the worktree that a service runs, if it runs one."""
    binds = [each["source"] for each in service.get("volumes", []) if each["type"] == "bind"]
    for path in [service["build"]["context"], *binds] if "build" in service else binds:
        with suppress(ValueError):
            found = project.path(path)
            if "build" in service or start.to(found).matching(stacks.MANIFESTS):
                return found
    return None


def _app(start: Folder, project: Project, databases: list[str]) -> str | None:
    code = {name: _app_code(start, project, each) for name, each in project.services.items() if name not in databases}

    def is_near(path: str) -> bool:
        return paths.beneath(path, start.path) is not None or paths.beneath(start.path, path) is not None

    def rank(name: str) -> tuple[bool, ...]:
        service = project.services[name]
        return (
            code[name] == start.path != ".",
            not re.search(rf"{_ONE_SHOT.pattern}|worker|celery|beat|flower|sidekiq|cron|nginx|proxy|test", name),
            any(database in service.get("depends_on", {}) for database in databases),
            bool(service.get("ports") or service.get("expose")),
            name in _APP_NAMES,
        )

    def is_published_app(name: str) -> bool:
        return name in _APP_NAMES and bool(project.services[name].get("ports"))

    candidates = [name for name, path in code.items() if (is_near(path) if path else is_published_app(name))]
    return max(candidates, key=rank, default=None)


def _dockerfile(start: Folder, project: Project, service: Entries) -> str:
    with suppress(ValueError):
        if build := service.get("build"):
            return start.to(".").read(project.path(posixpath.join(build["context"], build.get("dockerfile", ""))))
    return ""


def _needed(project: Project, section: Entries) -> set[str]:
    needed = [section[key] for key in ("app", "database") if key in section]
    for name in needed:
        needed += project.services.get(name, {}).get("depends_on", {}).keys() - needed
    return set(needed)


def _resolve_refusals(draft: Draft, project: Project, section: Entries) -> Entries:
    """Overrides or excludes what orch refuses. Returns the merged document, or raises if the app cannot run."""
    document: Entries = {"compose": section}
    _, refusals = translate(document, project)
    needed = _needed(project, section)
    for name, keys in refusals.items():
        fixes = {key: _override(draft.folder, project, name, key) for key in keys}
        place = {section["app"]: ("app",), section.get("database"): ("database",)}.get(name, ("services", name))
        # Without its socket or its capabilities a service would only fail, so one that is optional is left out.
        if name not in needed and (set(keys) != {"env_file"} or None in fixes.values()):
            section.setdefault("exclude", []).append(name)
            draft.guessed += [f"`{name}` is left out, for its `{key}`: {reason}." for key, reason in keys.items()]
            continue
        for key, fix in fixes.items():
            for new, value in (fix or {}).items():
                draft.template.set((*place, new), value, f"in place of the Compose file's `{key}`")
                parent = document.setdefault("services", {}) if len(place) > 1 else document
                parent.setdefault(place[-1], {})[new] = value
                draft.todo.append(f"Check `{'.'.join(place)}.{new}`, which replaces `{name}.{key}`: {keys[key]}.")
    merged, refusals = translate(document, project)
    if causes := [f"`{name}.{key}`: {reason}" for name, keys in refusals.items() for key, reason in keys.items()]:
        raise OrchError("invalid-contract", f"{'; '.join(causes)}.", "Change that in the Compose file.")
    return merged


def _override(folder: Folder, project: Project, name: str, key: str) -> Entries | None:
    """The contract's keys that take the place of one that is refused, if any can."""
    service = project.services[name]
    if key == "build" and is_postgres(service):
        base = re.findall(r"(?im)^FROM\s+([\w./:-]+)\s*$", _dockerfile(folder, project, service))
        return {"image": base[-1]} if base else None
    if key in ("extra_hosts", "cap_add", "security_opt"):
        return {key: []}
    if key not in ("env_file", "volumes") or is_postgres(service):
        return None
    kept: list[object] = []
    for entry in service[key]:
        with suppress(ValueError):
            if key == "volumes":
                kept.append(mounts.volume(project, entry))
            else:
                path = project.path(entry["path"])
                options = [path, *(path + ending.removeprefix(".env") for ending in EXAMPLES)]
                kept += [each for each in options if (project.root / each).is_file()][:1]
    return {key: kept}
