"""Finds the app's login page and other pages worth a check."""

import re
from typing import Any

from orchestrator.scaffold.accounts import EMAIL, PASSWORD
from orchestrator.scaffold.draft import SOURCES, Draft
from orchestrator.scaffold.folder import Folder

LOGIN = re.compile(r".*/(log[-_]?in|sign[-_]?in|session/new)/?")
HEALTH = re.compile(r"(/api)?/(health\w*|ready\w*|up|ping)/?$")
_GUARD = r"login_required|LoginRequired|authenticate_user!|require_authentication|requireAuth"
_RAILS_PAGES = {"root ": "/", "resource :session": "/session/new"}
# Only routes on the app itself: where a router is mounted cannot be seen from its own file.
_ROUTE = (
    r"""(?:\b(?:app|server|fastify|application)\.(?:get|route)|\b(?:r|e|router|mux|app)\.(?:GET|Get)|\bHandleFunc)"""
    r"""\(\s*["'`](?:GET )?(/[\w/-]*)(?:\{\$\})?["'`](?!\s*,\s*methods=\[["']POST["']\])"""
)
_WITH_LOGIN = ["# Ready means that these pass, in order. Add the first real task."]
_WITHOUT_LOGIN = [
    "# Ready means that these pass. Add the login and the first real task, for example:",
    "#   - {name: login, http: {path: /login, submit: {email: reviewer@example.test, password: fixture}}, "
    "expect: {text: Sign out}}",
]


def add_checks(draft: Draft) -> None:
    """The best guess that can be made without running the app."""
    admin = draft.code.first(r"""path\(\s*["']([\w/-]+/)["'],\s*admin\.site\.urls""", r"(.*/)?urls\.py")
    if admin and draft.has_account:
        request = {"path": f"/{admin}login/?next=/{admin}", "submit": {"username": EMAIL, "password": PASSWORD}}
        set_checks(draft, [{"name": "login", "http": request, "expect": {"path": f"/{admin}"}}], logs_in=True)
        return
    paths = pages(draft.code)
    login = next(filter(LOGIN.fullmatch, paths), None)
    is_guarded = login and draft.code.first(_GUARD, SOURCES)  # Then the home page may only lead to the login.
    found = {
        "home": "/" if "/" in paths and not is_guarded else None,
        "health": next(filter(HEALTH.fullmatch, paths), None),
        "login-page": login,
    }
    fallback = {"api": "/openapi.json"} if draft.framework == "FastAPI" else {"home": "/"}
    chosen = {name: path for name, path in found.items() if path} or fallback
    set_checks(draft, [{"name": name, "http": path} for name, path in chosen.items()], logs_in=False)
    draft.login_todo = (
        f"Make `verify` log in{f' at {login}' if login else ''} as a user that `seed` makes: "
        "so far it only opens pages, and the app must use its database to count as ready."
    )


def set_checks(draft: Draft, checks: list[dict[str, Any]], *, logs_in: bool) -> None:
    draft.template.set("verify", checks)
    draft.template.keys["verify"].above = _WITH_LOGIN if logs_in else _WITHOUT_LOGIN


def pages(folder: Folder) -> list[str]:
    on_app = [found[1] for _, found in folder.search(_ROUTE, SOURCES)]
    return on_app + _blueprints(folder) + _django(folder) + _rails(folder.read("config/routes.rb")) + _files(folder)


def _blueprints(folder: Folder) -> list[str]:
    """A prefix is taken to be that of the blueprint whose file or folder its line names."""
    prefixes = list(folder.search(r"""^.*url_prefix=["']([\w/-]*)["'].*""", r".*\.py"))
    paths = []
    for file, route in folder.search(
        r"""@\w+\.route\(\s*["'](/[\w/-]*)["'](?!\s*,\s*methods=\[["']POST["']\])""", r".*\.py"
    ):
        names = set(file.removesuffix(".py").split("/")[-2:]) - {"app"}
        own = (line[1] for where, line in prefixes if where == file or names & set(re.split(r"[\W_]+", line[0])))
        paths.append(next(own, "").rstrip("/") + route[1])
    return paths


def _django(folder: Folder) -> list[str]:
    module = folder.first(r"""^ROOT_URLCONF = ["']([\w.]+)""", r".*\.py") or ""
    text = "".join(map(folder.read, folder.matching(rf"(.*/)?{module.replace('.', '/')}\.py"))) if module else ""
    pages = []
    for path, view in re.findall(r"""\bpath\(\s*["']([\w/-]*)["'],\s*(.*)""", text):
        if re.search(r"auth\.urls|allauth\.urls|admin\.site", view):
            pages.append(f"/{path}login/")
        elif path == "" or not view.startswith("include"):
            pages.append(f"/{path}")
    return pages


def _rails(routes: str) -> list[str]:
    pages = [f"/{path}" for path in re.findall(r"""(?m)^  get ["']/?([\w/-]+)["']""", routes)]
    pages += [f"/{name}/sign_in" for name in re.findall(r"(?m)^  devise_for :(\w+)", routes)]
    return pages + [page for route, page in _RAILS_PAGES.items() if f"\n  {route}" in routes]


def _files(folder: Folder) -> list[str]:
    """The pages of Next, Nuxt and SvelteKit, which are routed by where their files are."""
    pattern = re.compile(r"(?:src/)?(?:(?:app|routes)/(.*?)\+?page|pages/(.*?)(?:index)?)\.(?:[jt]sx|js|svelte|vue)")
    paths = [found[1] or found[2] or "" for found in map(pattern.fullmatch, folder.files) if found]
    return ["/" + re.sub(r"\([^/]*\)/", "", path).strip("/") for path in paths]
