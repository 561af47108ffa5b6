"""`migrate`, or `seed ORDERS`."""

import os
import sys
from pathlib import Path

import psycopg


def migrate(database: psycopg.Connection) -> None:
    for file in sorted(Path("migrations").glob("*.sql")):
        database.execute(file.read_bytes())


def seed(database: psycopg.Connection, orders: str) -> None:
    database.execute(
        "insert into customers select n, 'customer-' || n || '@example.test' from generate_series(1, 50) n"
    )
    database.execute("insert into products select n, 'Product ' || n, 100 * n from generate_series(1, 20) n")
    database.execute(
        """insert into orders (id, customer, product, quantity, note)
           select n, n %% 50 + 1, n %% 20 + 1, n %% 5 + 1, rpad(n::text, 256, ' Leave it at the door.')
           from generate_series(1, %s::integer) n""",
        [orders],
    )


if __name__ == "__main__":
    with psycopg.connect(os.environ["DATABASE_URL"]) as connection:
        migrate(connection) if sys.argv[1] == "migrate" else seed(connection, sys.argv[2])
