import pytest
from support.site import check

from orchestrator.checks import logins


def named(**texts):
    return [check(text).model_copy(update={"name": name}) for name, text in texts.items()]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("http: {path: /session, submit: {'user[password]': x}}", True),
        ("http: {path: /graphql, json: {variables: {password: x}}}", True),
        ("http: {path: /api/me, headers: {Authorization: Bearer x}}", True),
        ("http: {path: /login, submit: {kennwort: x}}", True),
        ("browser: [{goto: /}, {fill: {Password: x}}, {press: Enter}]", True),
        ("browser: [{goto: /login}, {fill: {Kennwort: x}}, {click: Weiter}]", True),
        ("http: /login", False),
        ("http: {path: /search, form: {passenger: x}}", False),
        ("http: {path: /login, form: {password: wrong}}\nexpect: {status: 401}", False),
        ("http: {path: /login, submit: {password: wrong}}\nexpect: {path: /login}", False),
        ("browser: [{goto: /login}, {see: Sign in}]", False),
        ("browser: [{goto: /login}, {fill: {Password: wrong}}, {click: Go}, {at: /login}]", False),
        ("sql: select password from users", False),
    ],
)
def test_a_check_logs_in_when_it_gives_a_credential_that_should_work(text, expected):
    assert logins.logs_in(check(text)) == expected


def test_a_check_needs_the_earlier_ones_that_share_its_session_or_give_it_values():
    checks = named(
        count="sql: select 1",
        user="sql: select 'a' as email\ncapture: {email: {column: email}}",
        login="http: {path: /login, form: {email: '${email}', password: x}}\ncapture: {sid: {cookie: sid}}",
        session="sql: select ${sid}",
        page="browser: [{goto: /}]",
        notes="http: /notes",
        smoke="run: ./smoke.sh",
    )
    needs = {each.name: [earlier.name for earlier in logins.prerequisites(checks, each)] for each in checks}
    assert needs["count"] == needs["page"] == []
    assert needs["session"] == needs["notes"] == needs["smoke"] == ["user", "login"]
    assert [each.name for each in logins.replay(checks, "http")] == ["user", "login"]
