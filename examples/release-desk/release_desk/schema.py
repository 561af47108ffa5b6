"""Applies the SQL files in migrations/, in order of name, each once and in its own transaction."""

import sys
from pathlib import Path

import psycopg

from release_desk import database

MIGRATIONS = Path(__file__).parent.parent / "migrations"


def pending(connection: psycopg.Connection) -> list[Path]:
    applied = set()
    if connection.execute("select to_regclass('schema_migrations') as found").fetchone().found:
        applied = {row.name for row in connection.execute("select name from schema_migrations")}
    return [file for file in sorted(MIGRATIONS.glob("*.sql")) if file.name not in applied]


def migrate() -> None:
    with database.connect() as connection:
        connection.execute("select pg_advisory_lock(hashtext('schema_migrations'))")
        connection.execute(
            "create table if not exists schema_migrations"
            " (name text primary key, applied_at timestamptz not null default now())"
        )
        for file in pending(connection):
            print(f"Applying {file.name}", flush=True)
            try:
                with connection.transaction():
                    connection.execute(file.read_text("utf-8-sig"))
                    connection.execute("insert into schema_migrations (name) values (%s)", [file.name])
            except psycopg.Error as error:
                sys.exit(f"{file.name} failed: {error}")
