"""Turns each entry of the Redis list `jobs` into a note."""

import os
import socket
from urllib.parse import urlsplit

from pg import query

where = urlsplit(os.environ["QUEUE_URL"])
with socket.create_connection((where.hostname, where.port)) as link, link.makefile("r") as replies:
    link.sendall(f"SELECT {where.path[1:]}\r\n".encode())
    replies.readline()
    while True:
        link.sendall(b"BLPOP jobs 0\r\n")
        *_, text = (replies.readline().strip() for _ in range(5))
        if not text:
            raise SystemExit("Redis has gone")
        query(f"insert into notes (text) values ('{text} {os.environ['SIGNATURE']}')")
