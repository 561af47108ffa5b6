"""Finds settings that would lead the app to a Postgres other than its own."""

import io
import re
from collections.abc import Collection

from orchestrator.errors import OrchError
from orchestrator.lifecycle.plan import Plan

_EXAMPLE = re.compile(r"(?i)[._-](example|sample|template|tmpl|tpl|dist|schema)\b")
_IN_URL = re.compile(r"(?i)\b(?:postgres(?:ql)?|postgis|psql|pgsql)(?:\+\w+)?://(?:[^/\s]*@)?([^/:?\s]+)")
_IN_PAIRS = re.compile(r"(?i)(?=.*\b(?:dbname=|port=5432\b)).*?\bhost=([^\s;]+)")
_HOST_VARIABLE = re.compile(r"(?i)PGHOST(ADDR)?|(\w+_)?(PG|POSTGRES(QL)?)_(HOST|HOSTNAME|SERVER)|(DB|DATABASE)_HOST")


def refuse_other_databases(plan: Plan) -> None:
    """A variable that the environment sets is safe: dotenv loaders leave those alone."""
    code = [member for member in plan.members.values() if member.is_code]
    own_hosts = {*plan.database_hosts, *(host for member in plan.members.values() for host in member.hosts)}
    overridden = {*plan.real.own, *plan.app.spec.environment, *plan.app.spec.pass_env}
    loaded_by_orch = {name for member in code for name in member.spec.env_file}
    from_env_files = {variable for name in plan.app.spec.env_file for variable in plan.env_files[name]}
    for name in sorted({*plan.dotenv_files, *loaded_by_orch}):
        if _EXAMPLE.search(name.rpartition("/")[2]):
            continue
        if name in loaded_by_orch:
            users = [member for member in code if name in member.spec.env_file]
            safe = overridden.union(*(member.spec.environment for member in users))
        elif plan.mode == "mount" or name in plan.copied.manifest:
            safe = overridden | from_env_files
        else:
            continue
        for variable, value in _variables(plan, name).items():
            if variable not in safe and (host := _other_host(variable, value, own_hosts)):
                inside = "${PGHOST}" if _HOST_VARIABLE.fullmatch(variable) else "${DATABASE_URL}"
                raise OrchError(
                    "isolation-failed",
                    f"{name} sets {variable} to a Postgres at {host}, and the app may load that file.",
                    f'Override it in the contract: `app: {{environment: {{{variable}: "{inside}"}}}}`.',
                )


def _variables(plan: Plan, name: str) -> dict[str, str]:
    """Lines that do not parse are passed over, as the app's loader would."""
    from dotenv.parser import parse_stream

    text = (plan.worktree.path / name).read_text(encoding="utf-8-sig", errors="replace")
    return {entry.key: entry.value for entry in parse_stream(io.StringIO(text)) if entry.key and entry.value}


def _other_host(variable: str, value: str, own_hosts: Collection[str]) -> str | None:
    found = _IN_URL.search(value[:2000]) or _IN_PAIRS.match(value[:2000])
    host = found[1] if found else value if _HOST_VARIABLE.fullmatch(variable) else None
    return host if host and host not in own_hosts and "$" not in host else None
