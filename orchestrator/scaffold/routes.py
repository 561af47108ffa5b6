"""Finds the app's login page and other pages worth a check."""

import re

from orchestrator.scaffold.draft import SOURCES, Draft
from orchestrator.scaffold.folder import Folder

_LOGIN = re.compile(r".*/(log[-_]?in|sign[-_]?in|session/new)/?")
_HEALTH = re.compile(r"(/api)?/(health\w*|ready\w*|up|ping)/?")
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
    checks = draft.checks
    if not checks:
        pages = _pages(draft.folder)
        found = {
            "home": "/" if "/" in pages else None,
            "health": next(filter(_HEALTH.fullmatch, pages), None),
            "login-page": next(filter(_LOGIN.fullmatch, pages), None),
        }
        fallback = {"api": "/openapi.json"} if draft.framework == "FastAPI" else {"home": "/"}
        chosen = {name: path for name, path in found.items() if path} or fallback
        checks = [{"name": name, "http": path} for name, path in chosen.items()]
        draft.guessed.append(f"The app answers at {', '.join(chosen.values())}.")
        where = f" at {found['login-page']}" if found["login-page"] else ""
        draft.todo.append(
            f"Make `verify` log in{where} as a user that `seed` makes: "
            "so far it only opens pages, and the app must use its database to count as ready."
        )
    draft.template.keys["verify"].above = _WITH_LOGIN if draft.checks else _WITHOUT_LOGIN
    draft.template.set("verify", checks)


def _pages(folder: Folder) -> list[str]:
    pages = [found[1] for _, found in folder.search(_ROUTE, SOURCES)]
    if not folder.first(r"url_prefix", r".*\.py"):
        blueprint = r"""@\w+\.route\(\s*["'](/[\w/-]*)["'](?!\s*,\s*methods=\[["']POST["']\])"""
        pages += [found[1] for _, found in folder.search(blueprint, r".*\.py")]
    return pages + _django(folder) + _rails(folder.read("config/routes.rb")) + _files(folder)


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
