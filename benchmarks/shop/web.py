"""Two pages: one that never opens the largest table, and one that reads all of it."""

import html
import os
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import psycopg

PAGES = {
    "/customers": "select email from customers order by id limit 20",
    "/total": "select count(*) || ' orders of ' || sum(quantity) || ' items' from orders",
}


class Shop(BaseHTTPRequestHandler):
    def do_GET(self) -> None:
        if self.path not in PAGES:
            return self.send_error(404)
        try:
            with psycopg.connect(os.environ["DATABASE_URL"]) as database:
                lines = [line for (line,) in database.execute(PAGES[self.path].encode())]
        except psycopg.OperationalError:
            return self.send_error(503)
        page = "<!doctype html><title>Shop</title>" + "".join(f"<p>{html.escape(line)}</p>" for line in lines)
        self.send_response(200)
        self.send_header("Content-Type", "text/html; charset=utf-8")
        self.end_headers()
        self.wfile.write(page.encode())
        return None


if __name__ == "__main__":
    ThreadingHTTPServer(("", int(os.environ["PORT"])), Shop).serve_forever()
