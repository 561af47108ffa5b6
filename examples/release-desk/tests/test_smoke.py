"""Walks the reviewer's path, in a database made for each test beside the one that DATABASE_URL names."""

import contextlib
import io
import os
import secrets
import unittest
from unittest import mock

from psycopg.conninfo import make_conninfo
from release_desk import database, fixture, schema, web


class SmokeTest(unittest.TestCase):
    def setUp(self):
        name = f"test_{secrets.token_hex(6)}"
        server = self.enterContext(database.connect())
        server.execute(f"create database {name}")
        self.addCleanup(server.execute, f"drop database {name} with (force)")
        url = make_conninfo(os.environ["DATABASE_URL"], dbname=name)
        self.enterContext(mock.patch.dict(os.environ, DATABASE_URL=url))
        self.enterContext(contextlib.redirect_stdout(io.StringIO()))
        schema.migrate()
        fixture.seed()
        self.db = self.enterContext(database.connect())
        self.client = web.create_app().test_client()
        self.client.get("/login")

    def post(self, path, **form):
        form.setdefault("csrf_token", self.client.get_cookie("csrf").value)
        return self.client.post(path, data=form, follow_redirects=True)

    def sign_in(self, password=fixture.PASSWORD):
        return self.post("/login", email="reviewer@example.test", password=password)

    def count(self, table):
        return self.db.execute(f"select count(*) from {table}").fetchone()[0]

    def test_only_a_signed_in_reviewer_sees_requests(self):
        self.assertEqual(self.sign_in("wrong").status_code, 401)
        self.assertEqual(self.client.get("/requests").location, "/login")
        self.assertIn("checkout-api", self.sign_in().text)
        self.post("/logout")
        self.assertEqual(self.count("sessions"), 0)

    def test_a_decision_is_made_once_and_audited(self):
        self.sign_in()
        self.assertEqual(self.post("/requests/1/decision", decision="approved", csrf_token="stale").status_code, 400)
        self.assertIn("&lt;b&gt;", self.post("/requests/1/decision", decision="approved", note="<b>").text)
        self.assertEqual(self.post("/requests/1/decision", decision="rejected").status_code, 409)
        self.assertEqual(self.count("audit_events"), 1)

    def test_migrating_and_seeding_again_changes_nothing(self):
        schema.migrate()
        fixture.seed()
        self.assertEqual(schema.pending(self.db), [])
        self.assertEqual(self.count("release_requests"), len(fixture.REQUESTS))
