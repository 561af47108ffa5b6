"""The values behind `${NAME}`, and each service's variables."""

from collections.abc import Mapping
from dataclasses import dataclass

from orchestrator import templates
from orchestrator.contract.values import Command, argv
from orchestrator.errors import OrchError
from orchestrator.masking import looks_secret
from orchestrator.members import Member
from orchestrator.variables import Credentials

HOME = "/var/tmp"
"""The host's user has no account in the image, and this folder is writable in every image."""


@dataclass(frozen=True)
class Scope:
    own: Mapping[str, str]
    passed: Mapping[str, str]
    """Every `passEnv` name; empty for one that is not set."""
    secrets: Mapping[str, str]
    credentials: Credentials
    env_files: Mapping[str, Mapping[str, str]]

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

    def known(self, member: Member | None = None) -> dict[str, str]:
        port = {"PORT": str(member.ports[0])} if member and member.ports else {}
        return {**self.passed, **self.own, **port}

    def expand(self, text: str, member: Member | None = None) -> str:
        return self.expand_in(text, self.known(member))

    def variables(self, member: Member) -> dict[str, str]:
        known = self.known(member)
        result = {"HOME": HOME, "USER": "orch"} if member.runs_as_host_user else {}
        for file in member.spec.env_file:
            result |= {name: _expand_known(value, known, "$$") for name, value in self.env_files[file].items()}
        if member.is_code:
            result |= {name: known[name] for name in self.own}
        result |= {name: self.secrets[name] for name in member.spec.pass_env if name in self.secrets}
        for name, value in member.spec.environment.items():
            if value is None:
                result.pop(name, None)
            else:
                result[name] = self.expand_in(value, known)
        return result

    def secret_variables(self, member: Member) -> dict[str, str]:
        variables = self.variables(member)
        hidden = set(self.secrets.values()) - {""}
        return {name: value for name, value in variables.items() if value in hidden or looks_secret(name, value)}

    def command(self, command: Command, member: Member) -> list[str]:
        """A name that orch does not know is the shell's. So is one that the shell has too: its value stays text."""
        known = self.known(member)
        if not isinstance(command, str):
            return [_expand_known(part, known) for part in command]
        for_shell = self.passed.keys() & self.variables(member).keys()
        return argv(_expand_known(command, {name: value for name, value in known.items() if name not in for_shell}))


def _expand_known(text: str, known: Mapping[str, str], double_dollar: str = "$") -> str:
    return templates.REFERENCE.sub(lambda found: known.get(found[1], found[0]) if found[1] else double_dollar, text)
