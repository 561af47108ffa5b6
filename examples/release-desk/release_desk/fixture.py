"""The data that a new environment starts with. All requests are pending, so the audit log starts empty."""

from werkzeug.security import generate_password_hash

from release_desk import database

PASSWORD = "fixture"
REVIEWERS = [
    ("reviewer@example.test", "Release reviewer"),
    ("on-call@example.test", "On-call reviewer"),
]
REQUESTS = [
    ("checkout-api", "4.12.0", "Payments", "high", "Retry declined cards through the backup processor."),
    ("search-indexer", "2.3.1", "Discovery", "low", "Stop dropping accents from product names."),
    ("mobile-gateway", "7.0.0", "Platform", "high", "Remove the v1 session endpoints."),
    ("invoice-mailer", "1.9.4", "Billing", "medium", "Attach credit notes to the monthly statement."),
    ("status-page", "3.1.0", "Reliability", "low", "Show planned maintenance in the reader's time zone."),
]


def seed() -> None:
    with database.connect() as connection, connection.transaction():
        for email, name in REVIEWERS:
            connection.execute(
                "insert into reviewers (email, name, password_hash) values (%s, %s, %s) on conflict do nothing",
                [email, name, generate_password_hash(PASSWORD)],
            )
        for request in REQUESTS:
            connection.execute(
                "insert into release_requests (service, version, team, risk, summary)"
                " values (%s, %s, %s, %s, %s) on conflict do nothing",
                request,
            )
    print(f"The fixture has {len(REVIEWERS)} reviewers and {len(REQUESTS)} requests.")
