"""The values behind `${NAME}`, and each service's variables."""

import json
from collections.abc import Mapping
from dataclasses import dataclass

from orchestrator.contract.values import Command
from orchestrator.core import secrets, shell, templates
from orchestrator.core.errors import OrchError
from orchestrator.plan.services import ServicePlan
from orchestrator.plan.variables import Credentials

HOME = "/var/tmp"
"""For the host's user. This folder is writable in every image."""
USER = "orch"
_UNMISTAKABLE = 12
"""A secret this long is replaced wherever it stands. A shorter one may be part of another value by chance."""


@dataclass(frozen=True)
class Scope:
    own: Mapping[str, str]
    passed: Mapping[str, str]
    """Every `passEnv` name; empty for one that is not set."""
    secrets: Mapping[str, str]
    credentials: Credentials
    env_files: Mapping[str, Mapping[str, str]]
    public: Mapping[str, str]
    """The web services' addresses for a browser. They are only expanded, as projects have variables of such names."""
    withheld: frozenset[str] = frozenset()
    """The secrets that have a stand-in here."""

    @staticmethod
    def expand_in(text: str, known: Mapping[str, str]) -> str:
        try:
            return templates.expand(text, known)
        except KeyError as error:
            raise OrchError(
                "invalid-contract",
                f"${{{error.args[0]}}} is not a variable that orch knows here. It knows: {', '.join(known) or 'none'}.",
                "List a host variable under `passEnv`, give a service a `port` for its URL, or write `$$` for `$`.",
            ) from None

    def known(self, service: ServicePlan | None = None) -> dict[str, str]:
        port = {"PORT": str(service.ports[0])} if service and service.ports else {}
        return {**self.public, **self.passed, **self.own, **port}

    def expand(self, text: str, service: ServicePlan | None = None) -> str:
        return self.expand_in(text, self.known(service))

    def variables(self, service: ServicePlan) -> dict[str, str]:
        known = self.known(service)
        result = {"HOME": HOME, "USER": USER} if service.runs_as_host_user else {}
        for file in service.spec.env_file:
            result |= {name: templates.expand_known(value, known, "$$") for name, value in self.env_files[file].items()}
        if service.is_code:
            result |= {name: known[name] for name in self.own}
        result |= {name: self.secrets[name] for name in service.spec.pass_env if name in self.secrets}
        for name, value in service.spec.environment.items():
            if value is None:
                result.pop(name, None)
            else:
                result[name] = self.expand_in(value, known)
        return {name: self._with_stand_ins(name, value) for name, value in result.items()}

    def _with_stand_ins(self, name: str, value: str) -> str:
        """Only the secret parts change, so a URL or a JSON document keeps its shape."""
        if not self.withheld:
            return value
        found = self.withheld & {value, *secrets.parts(name, value)}
        found |= {each for each in self.withheld if len(each) >= _UNMISTAKABLE and each in value}
        for secret in sorted(found, key=lambda each: (len(each), each), reverse=True):
            for form in (secret, json.dumps(secret)[1:-1]):
                value = value.replace(form, secrets.stand_in(secret))
        return value

    def command(self, command: Command, service: ServicePlan) -> list[str]:
        """A name that orch does not know is the shell's. So is one that the shell has too: its value stays text."""
        known = self.known(service)
        if not isinstance(command, str):
            return [templates.expand_known(part, known) for part in command]
        for_shell = self.passed.keys() & self.variables(service).keys()
        return shell.argv(templates.expand_known(command, {name: known[name] for name in known.keys() - for_shell}))
