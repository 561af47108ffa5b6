"""Asks the running app for its paths, which are spread over includes, routers and settings."""

import re

from orchestrator.api import Environment
from orchestrator.scaffold import scripts
from orchestrator.scaffold.draft import Draft

_DJANGO = """
from django.conf import settings
from django.shortcuts import resolve_url
from django.urls import get_resolver
for name in [settings.LOGIN_URL, 'admin:login', *get_resolver().reverse_dict]:
    try:
        print('route', resolve_url(name))
    except Exception:
        pass
"""
_LISTS = {
    "Flask": ["for rule in app.url_map.iter_rules(): print('route', rule.rule)"],
    "FastAPI": [
        "for route in app.routes:",
        "    path = getattr(route, 'path', '')",
        "    print('route', path + (getattr(getattr(route, 'app', None), 'openapi_url', None) or ''))",
        "for path in app.openapi()['paths']: print('route', path)",
    ],
}


def paths(environment: Environment, draft: Draft) -> list[str]:
    if draft.framework == "Django":
        arguments = ["manage.py", "shell", "-c", _DJANGO]
    elif draft.framework in _LISTS and draft.entry:
        arguments = ["-c", "\n".join([*scripts.load_app(draft), *_LISTS[draft.framework]])]
    else:
        return []
    output = environment.exec([*draft.python.split(), *arguments], timeout=120)
    return re.findall(r"(?m)^route (/[\w/.-]*)$", output.text)
