"""For a FastAPI app whose allowed hosts no variable changes: a small module round it, which only environments load."""

from orchestrator.scaffold import scripts
from orchestrator.scaffold.additions import Additions
from orchestrator.scaffold.draft import Draft

_MODULE = "orch_app"
_TEXT = '''"""The app for orch's disposable environments. Only orch.yml names this module."""

from starlette.middleware.trustedhost import TrustedHostMiddleware

_set_up = TrustedHostMiddleware.__init__


def _allow_environments(self, *arguments, **options):
    _set_up(self, *arguments, **options)
    self.allowed_hosts.append("*.localhost")


TrustedHostMiddleware.__init__ = _allow_environments

{load}
'''


def allow(draft: Draft, additions: Additions) -> bool:
    """Returns whether that changed anything."""
    entry = f"{_MODULE}:app"
    if draft.starter != "fastapi" or draft.entry in ("", entry):
        return False
    name = draft.code.from_root(f"{_MODULE}.py")
    text = _TEXT.format(load="\n".join(scripts.load_app(draft)))
    if not additions.add(name, text, is_ours=draft.code.read(f"{_MODULE}.py") == text):
        return False
    command = draft.template.get("app.command").replace(" --factory", "")
    draft.template.set("app.command", command.replace(f" {draft.entry} ", f" {entry} "))
    draft.entry = entry
    draft.is_factory = False
    draft.guessed.append(f"{name} allows the environment's host name, as the project has no variable for that.")
    return True
