"""Projects that have a Compose file."""

import posixpath
import re
from contextlib import suppress
from functools import cached_property

from orchestrator.contract.compose import mounts
from orchestrator.contract.compose.database import is_postgres
from orchestrator.contract.compose.files import default_files
from orchestrator.contract.compose.merge import translate
from orchestrator.contract.compose.project import Entries, Project
from orchestrator.core import paths
from orchestrator.core.errors import OrchError
from orchestrator.git.worktree import Worktree
from orchestrator.scaffold import container, envfiles, stacks, wiring
from orchestrator.scaffold.additions import Additions
from orchestrator.scaffold.draft import Draft
from orchestrator.scaffold.folder import Folder

_DEVELOPMENT_FILE = (
    r"(docker/)?(docker-)?compose[.-](dev|development|local)\.ya?ml|docker/(docker-)?compose\.ya?ml|local\.ya?ml"
)
_ANY_FILE = r"(?!\.devcontainer/)(.*/)?(docker-)?compose[\w.-]*\.ya?ml"
_APP_NAMES = ("web", "app", "api", "backend", "server", "django", "rails")
_REDIS = r"(.*/)?(redis|valkey)(-stack)?(:|$)"
_ONE_SHOT = re.compile(r"migrat|seed|\binit\b|setup|create.?bucket")
_MIGRATES = re.compile(r"migrat|(alembic|db)\W+upgrade|db:(prepare|setup)|db push|prestart")


class Survey:
    """The nearest Compose project."""

    def __init__(self, start: Folder, additions: Additions) -> None:
        self._start = start
        self._additions = additions
        self._copied: list[str] = []
        self.remarks: list[str] = []
        """Why it is not used."""

    def database_image(self) -> str | None:
        services = [each for _, project in self._projects for each in project.services.values()]
        images = [each["image"] for each in services if is_postgres(each) and "build" not in each]
        return next((image for image in images if "bitnami" not in image), None)

    def draft(self, *, is_chosen: bool) -> Draft | None:
        """Unless the user has chosen Compose, a published image does not stand for code that is in the worktree."""
        root = self._start.root
        has_source = not is_chosen and self._stack is not None
        for files, project in self._projects:
            is_default = [root / file for file in files] == default_files(root, root)
            try:
                draft = _detect(self._start, project, [] if is_default else files, has_source=has_source)
            except OrchError as error:
                self._pass_over(files, error)
                continue
            for path in self._copied:
                self._carry(draft, path)
            return draft
        return None

    @cached_property
    def _stack(self) -> Draft | None:
        return stacks.find(self._start)[1]

    @cached_property
    def _projects(self) -> list[tuple[list[str], Project]]:
        projects = []
        for files in self._choices():
            try:
                self._supply_dotenv(files)
                project = Project(self._start.root, files)
                self._supply_database_files(project)
                projects.append((files, project))
            except OrchError as error:
                self._pass_over(files, error)
        return projects

    def _choices(self) -> list[list[str]]:
        """What `docker compose` would read, then a file for development: alone, and on top of that."""
        root = self._start.root
        for folder in [*self._start.upwards(), *(self._stack.folder.upwards() if self._stack else [])]:
            default = [file.relative_to(root).as_posix() for file in default_files(root, root / folder.path)]
            development = [folder.from_root(name) for name in folder.matching(_DEVELOPMENT_FILE)[:1]]
            choices = [default, development, [*default[:1], *development] if default and development else []]
            if any(choices):
                return list(filter(None, choices))
        if others := self._start.matching(_ANY_FILE):
            name = paths.summary(others)
            self.remarks.append(f"{name}: not used, as no name says that it is for development. See `compose.files`.")
        return []

    def _pass_over(self, files: list[str], error: OrchError) -> None:
        name = files[0] if files[-1].count("override") else files[-1]
        if not any(remark.startswith(f"{name} is not") for remark in self.remarks):
            self.remarks.append(f"{name} is not used. {error.message} {error.repair}")

    def _supply_dotenv(self, files: list[str]) -> None:
        """Compose takes its `${...}` values and its profiles from `.env`, and no key of the contract replaces that."""
        root = self._start.to(".")
        path = posixpath.join(posixpath.dirname(files[0]), ".env")
        sample = envfiles.sample_for(root, path)
        used = {"COMPOSE_PROFILES", *re.findall(r"(?<!\$)\$\{?(\w+)", "".join(map(root.read, files)))}
        if sample and used & envfiles.read(root, sample).keys():
            self._copy_sample(path)

    def _supply_database_files(self, project: Project) -> None:
        """Nor does any key replace the database's `env_file`."""
        for service in filter(is_postgres, project.services.values()):
            for entry in service.get("env_file", []):
                with suppress(ValueError):
                    self._copy_sample(project.path(entry["path"]))

    def _copy_sample(self, path: str) -> None:
        root = self._start.to(".")
        sample = envfiles.sample_for(root, path)
        if sample and path not in self._copied and self._additions.add(path, root.read(sample)):
            self._copied.append(path)

    def _carry(self, draft: Draft, path: str) -> None:
        draft.guessed.append(f"{path} is a copy of its sample, since the Compose file takes values from it.")
        root = self._start.root
        listed = self._additions.texts.get(".worktreeinclude", "") + f"/{path}\n"
        if Worktree.at(root).ignores(root / path) and not self._additions.add(".worktreeinclude", listed):
            draft.todo.append(f"List {path} in .worktreeinclude, so that `orch new` carries it to new worktrees.")


def _detect(start: Folder, project: Project, files: list[str], *, has_source: bool) -> Draft:
    databases = [name for name, service in project.services.items() if is_postgres(service)]
    if not (app := _app(start, project, databases)):
        raise OrchError(
            "invalid-contract", "None of its services runs the app.", "If one does, name it in `compose.app`."
        )
    if not databases and any(re.search("mysql|mariadb", each.get("image", "")) for each in project.services.values()):
        raise OrchError("invalid-contract", "It runs the app on MySQL.", "orch runs Postgres only.")
    service = project.services[app]
    code = _app_code(start, project, service)
    if has_source and not code:
        message = f"`{app}` runs a published image, and not the worktree's code."
        raise OrchError("invalid-contract", message, "`--starter compose` uses it all the same.")
    folder = start.to(code or ".")
    _, stack, _ = stacks.find(folder)
    draft = Draft.around(stack, folder, "compose")
    template = draft.template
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
    needed = _needed(project, section)
    for name, each in document["services"].items():
        if _ONE_SHOT.search(name.replace("_", "-")) and not each.get("once") and not each.get("ports"):
            template.set(("services", name, "once"), True)
            draft.guessed.append(f"`{name}` runs once and exits.")
        if name in project.services.keys() - needed:
            bases = set(_bases(_dockerfile(start, project, project.services[name]))) - set(_bases(dockerfile))
            draft.optional[name] = each.get("image") or min(bases, default="")
        if each.get("build") and each["build"] == document["app"].get("build"):
            draft.sharing.append(name)
    _override_addresses(draft, project, service)
    draft.given = (
        dict(re.findall(r"""(?m)^ENV\s.*?\b(DJANGO_SETTINGS_MODULE)[= ]["']?([\w.]+)""", dockerfile)) | draft.given
    )
    _spare_the_data(draft, service, dockerfile)
    _fixture(draft, stack, document, dockerfile)
    return draft


def _override_addresses(draft: Draft, project: Project, app: Entries) -> None:
    """Overrides the variables that take the app or its services to be on localhost, or that a sample left blank."""
    try:
        draft.given = project.environment(app)
    except ValueError:  # Its `env_file` was replaced.
        for file in draft.template.get("app.env_file") or []:
            draft.given |= envfiles.read(draft.folder.to("."), file)
        draft.given |= {name: value for name, value in app.get("environment", {}).items() if value is not None}
    published = {str(port.get("published")) for port in app.get("ports", [])}
    redis = next((name for name, each in project.services.items() if re.match(_REDIS, each.get("image", ""))), None)
    for name, value in draft.given.items():
        own = re.fullmatch(r"http://(?:localhost|127\.0\.0\.1)(?::(\d+))?(/[\w/-]*)?", value)
        if own and (own[1] or "80") in published:
            draft.template.set(("app", "environment", name), f"${{APP_URL}}{own[2] or ''}", "each has its own port")
        elif re.fullmatch(wiring.DATABASE_URL, name) and (not value or value.startswith("sqlite")):
            draft.set_variable(name, wiring.usual_value(draft, name))
        elif redis and re.fullmatch(wiring.REDIS_URL, name) and re.match(r"$|redis://(localhost|127\.0\.0\.1)", value):
            draft.set_variable(name, f"redis://{redis}:6379/0")
        elif name.endswith(("ALLOWED_HOSTS", "ALLOWED_HOST")) and not re.search(r"\*|(?<!\w)\.localhost", value):
            draft.template.set(("app", "environment", name), "*", "an environment's address is <id>.localhost")


def _spare_the_data(draft: Draft, app: Entries, dockerfile: str) -> None:
    """An entrypoint that empties the database at each start would cost the fixture, and the user's rows."""
    named = re.search(r"(?im)^ENTRYPOINT.*?([\w.-]+\.sh)", dockerfile)
    if (
        named
        and app.get("command")
        and draft.folder.first(r"^[^#\n]*manage\.py flush", rf"(.*/)?{re.escape(named[1])}")
    ):
        draft.template.set("app.entrypoint", ["env"], f"{named[1]} empties the database at each start")
        draft.guessed.append(f"{named[1]} is not run, since it empties the database at each start.")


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
    can_have_account = draft.is_python or draft.framework == "Rails"
    if not migrators and not can_have_account and _MIGRATES.search(" ".join(commands)):
        return
    container.keep_fixture(stack, draft, dockerfile)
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


def _bases(dockerfile: str) -> list[str]:
    stages = re.findall(r"(?im)^FROM\s.*\sAS\s+(\S+)", dockerfile)
    return [name for name in re.findall(r"(?im)^FROM\s+([\w./:-]+)(?!\S)", dockerfile) if name not in stages]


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
        base = _bases(_dockerfile(folder, project, service))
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
                is_there = (project.root / path).is_file()
                kept += filter(None, [path if is_there else envfiles.sample_for(folder.to("."), path)])
    return {key: kept}
