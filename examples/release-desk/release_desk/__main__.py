"""The command line. Each command imports only what it needs, so that all start quickly."""

import argparse
import os
import sys


def serve() -> None:
    """Serve the app on $PORT."""
    import waitress

    from release_desk.web import create_app

    waitress.serve(create_app(), host=os.environ.get("HOST", "0.0.0.0"), port=int(os.environ.get("PORT", "8000")))


def migrate() -> None:
    """Apply the migrations that the database lacks."""
    from release_desk import schema

    schema.migrate()


def pending() -> None:
    """List those migrations, and exit 1 if there are any."""
    from release_desk import database, schema

    with database.connect() as connection:
        names = [file.name for file in schema.pending(connection)]
    if names:
        sys.exit("\n".join(f"pending {name}" for name in names))
    print("All migrations are applied.")


def seed() -> None:
    """Add the fixture's reviewers and requests, unless they are there."""
    from release_desk import fixture

    fixture.seed()


def main() -> None:
    parser = argparse.ArgumentParser(prog="python -m release_desk")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for command in (serve, migrate, pending, seed):
        commands.add_parser(command.__name__, help=command.__doc__).set_defaults(run=command)
    arguments = parser.parse_args()
    if not os.environ.get("DATABASE_URL"):
        parser.error("DATABASE_URL is not set; see .env.example")
    arguments.run()


if __name__ == "__main__":
    main()
