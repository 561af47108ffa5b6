"""The ways to run a project, the likeliest first: its Compose file, its Dockerfile, its framework's starter."""

from collections.abc import Iterator

from orchestrator.core.errors import OrchError
from orchestrator.scaffold import (
    accounts,
    container,
    database,
    devcontainer,
    django_settings,
    from_compose,
    procfile,
    required,
    routes,
    stacks,
    wiring,
)
from orchestrator.scaffold.additions import Additions
from orchestrator.scaffold.draft import Draft
from orchestrator.scaffold.folder import Folder


def drafts(start: Folder, additions: Additions, starter: str | None = None) -> Iterator[Draft]:
    """At least one. Asking for the next takes back the files that the last one added."""
    if starter and starter not in stacks.starters():
        raise OrchError(
            "usage", f"There is no starter called {starter!r}.", f"Choose one of: {', '.join(stacks.starters())}."
        )
    compose = from_compose.Survey(start, additions)
    composed = compose.draft(is_chosen=bool(starter)) if starter in (None, "compose") else None
    if composed:
        if not composed.template.get("compose.database"):
            database.switch(composed)
        if composed.framework == "Django" or not composed.template.get("compose.database"):
            database.require_postgres(composed, additions)
        yield _completed(composed, additions)
    elif starter == "compose":
        reason = " ".join(compose.remarks) or "No Compose file was found."
        raise OrchError("usage", reason, "Run `orch init` with another `--starter`, or with none.")
    if starter == "compose":
        return
    for draft in _without_compose(start, starter):
        if composed and draft.starter in ("dockerfile", "blank"):  # Compose has already run the project's own image.
            continue
        additions.undo()
        draft.todo += compose.remarks
        if image := compose.database_image() or devcontainer.database_image(start):
            draft.template.set("database.image", image)
            draft.guessed.append(f"The database is {image}, as in the project's Compose file.")
        if devcontainer.text(start):
            draft.guessed.append("The dev container is not run; its versions and variables' names are used.")
        procfile.add_workers(draft)
        wiring.connect(draft)
        if draft.framework == "Django":
            django_settings.choose_module(draft)
        required.supply_all(draft)
        database.switch(draft)
        database.require_postgres(draft, additions)
        if "migrate" not in draft.template.keys:
            draft.todo.append("Add `migrate`, unless the app makes its own tables: no migrations were recognised.")
        yield _completed(draft, additions)


def _without_compose(start: Folder, starter: str | None) -> list[Draft]:
    folder, stack, others = stacks.find(start, starter)
    built = container.detect(folder, stack) if starter in (None, "dockerfile") else None
    if stack:
        image = stack.template.get("app.image")
        stack.guessed.insert(0, f"The app is {stack.framework}, on {image}, and listens on port {stack.port}.")
        if stack.folder.path != ".":
            stack.template.set("app.working_dir", stack.folder.path)
    if starter:
        found = [(built if starter == "dockerfile" else stack) or stacks.bare(start, starter)]
    elif built and stack and not container.suits_development(built):
        stack.guessed.append("The Dockerfile would not show edits as they are made: `--starter dockerfile` uses it.")
        found = [stack, built]
    else:
        found = [draft for draft in (built, stack) if draft] or [stacks.bare(start, "blank")]
    for draft in found if folder.path != "." else ():
        draft.guessed.append(f"The app is in {folder.path}" + (f", not in {' or '.join(others)}." if others else "."))
    return found


def _completed(draft: Draft, additions: Additions) -> Draft:
    if draft.framework == "Django":
        if django_settings.has_fixed_hosts(draft):
            django_settings.override(draft, additions, django_settings.HOSTS)
        if django_settings.lacks_migrations(draft):
            django_settings.do_without_migrations(draft, additions)
        django_settings.add_cache_table(draft)
    accounts.add_seed(draft)
    routes.add_checks(draft)
    return draft
