"""The statements that set up orch's roles."""

from orchestrator.plan.variables import EXEC_ROLE, READ_ROLE, Credentials
from orchestrator.runtime.access import Access

CREATE_ROLES = f"""
CREATE ROLE {EXEC_ROLE} LOGIN SUPERUSER;
CREATE ROLE {READ_ROLE} LOGIN BYPASSRLS;
ALTER ROLE {READ_ROLE} SET default_transaction_read_only = on;
SELECT 'GRANT pg_read_all_data TO {READ_ROLE}' FROM pg_roles WHERE rolname = 'pg_read_all_data' \\gexec
"""


def set_passwords(credentials: Credentials) -> str:
    roles = ('"' + name.replace('"', '""') + '"' for name in (credentials.user, EXEC_ROLE, READ_ROLE))
    return " ".join(f"ALTER ROLE {role} PASSWORD {_literal(credentials.password)};" for role in roles)


def mirror_role(user: str) -> str:
    """Gives the commands' role whatever settings a migration has given the app's, such as a search path."""
    return f"""
        DELETE FROM pg_db_role_setting WHERE setrole = '{EXEC_ROLE}'::regrole;
        INSERT INTO pg_db_role_setting SELECT setdatabase, '{EXEC_ROLE}'::regrole, setconfig FROM pg_db_role_setting
            WHERE setrole = (SELECT oid FROM pg_roles WHERE rolname = {_literal(user)});
        ALTER ROLE {EXEC_ROLE} SET role = {_literal(user)};
    """


def mirror_role_in(access: Access) -> None:
    with access.connect(name=access.credentials.name) as connection:
        connection.execute(mirror_role(access.credentials.user).encode())


def _literal(text: str) -> str:
    return "E'" + text.replace("\\", "\\\\").replace("'", "''").replace("\n", "\\n") + "'"
