"""Connections to the database that DATABASE_URL names."""

import os

import psycopg
from psycopg.rows import namedtuple_row


def connect() -> psycopg.Connection:
    """Each statement commits by itself, unless it is inside `connection.transaction()`."""
    return psycopg.connect(os.environ["DATABASE_URL"], autocommit=True, row_factory=namedtuple_row)
