"""`http` checks."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import partial
from urllib.parse import urlencode, urlsplit

from requests import Request

from orchestrator.checks import addresses, hints
from orchestrator.checks.attempt import Attempt, Failed
from orchestrator.checks.client import Answer, Client
from orchestrator.checks.forms import FORM_HEADERS, fill
from orchestrator.checks.markup import squeeze
from orchestrator.checks.matching import MISSING, as_text, at_path, expect_text, extract, parse_json, same
from orchestrator.contract.checks import Capture, Http


def run(http: Http, attempt: Attempt, client: Client) -> str:
    request = _form_request(http, attempt, client) if http.submits else _request(http, attempt)
    answers = client.fetch(request, attempt, follow=http.follow)
    last = answers[-1]
    attempt.note("\n[not text]" if "\0" in last.text else f"\n{last.text}")

    def find(source: Capture) -> str | None:
        if source.cookie:
            return client.cookie(source.cookie)
        if source.header:
            values = (each.headers.get(source.header) for each in reversed(answers))
            return next(filter(None, values), None)
        found = extract(source, last.text)
        return last.unescape(found) if found and source.regex else found

    seen = _describe(answers)
    if attempt.judge:
        with _explaining(last, attempt), attempt.capturing(find):
            _judge_status(last, seen, attempt)
            _judge_place(http, answers, seen, attempt)
            _judge_text(last, seen, attempt)
            _judge_json(last, seen, attempt)
    return seen


@contextmanager
def _explaining(answer: Answer, attempt: Attempt) -> Iterator[None]:
    try:
        yield
    except Failed:
        page = (answer.request.url, answer.status, answer.text)
        attempt.next_step = hints.next_step(attempt.check, *page, shows_password=bool(answer.markup.passwords))
        raise


def _request(http: Http, attempt: Attempt) -> Request:
    url = addresses.resolve(attempt, http.path)
    headers = attempt.expand_within(http.headers)
    usual = "GET" if http.form is None and http.json_ is None else "POST"
    method = (http.method or usual).upper()
    if http.form is None:
        return Request(method, url, headers, json=attempt.expand_within(http.json_))
    fields = attempt.expand_within(http.form)
    if method != "GET":
        return Request(method, url, FORM_HEADERS | headers, data=fields)
    parts = urlsplit(url)
    query = "&".join(filter(None, (parts.query, urlencode(fields))))
    return Request(method, parts._replace(query=query).geturl(), headers)


def _form_request(http: Http, attempt: Attempt, client: Client) -> Request:
    opening = _request(http, attempt)
    answers = client.fetch(opening, attempt)
    page = answers[-1]
    try:
        if not 200 <= page.status < 300:
            with _explaining(page, attempt):
                raise Failed("expected a page with a form")
        button, within = attempt.expand_within([http.button, http.within])
        request = fill(page, attempt, attempt.expand_within(http.submit or {}), button, within)
    except Failed as failure:
        attempt.note(f"\n{page.text}")
        raise Failed(f"{_describe(answers)}; {failure}") from failure
    request.headers.update(opening.headers)
    return request


def _describe(answers: list[Answer]) -> str:
    first = answers[0].request
    last = answers[-1]
    ending = f" at {addresses.path_of(last.request.url)}" if len(answers) > 1 else ""
    return f"{first.method} {addresses.path_of(first.url)} answered {last.status}{ending}"


def _judge_status(answer: Answer, seen: str, attempt: Attempt) -> None:
    wanted = attempt.check.expect.status
    if answer.status not in (wanted or range(200, 300)):
        raise Failed(f"{seen}; expected {' or '.join(map(str, wanted)) or '2xx'}")


def _judge_place(http: Http, answers: list[Answer], seen: str, attempt: Attempt) -> None:
    last = answers[-1]
    url = last.request.url
    if wanted := attempt.check.expect.path:
        if not addresses.same_place(url, addresses.resolve(attempt, wanted)):
            raise Failed(f"{seen}; expected to end at {wanted}")
    elif last.status < 300:
        moved = addresses.moved(url, answers[0].request.url)
        sent = (http.form or http.submit or {}).keys()
        passwords = last.markup.passwords if (moved or sent) and "password" in last.text.lower() else set()
        if passwords & sent or (moved and (passwords or addresses.named_login(url))):
            raise Failed(f"{seen}, which asks for a login")


def _judge_text(answer: Answer, seen: str, attempt: Attempt) -> None:
    expect_text(attempt, seen, partial(_shows, answer), partial(_holds, answer))
    for text in attempt.check.expect.source:
        if attempt.expand(text) not in answer.text:
            raise Failed(f'{seen}; expected "{text}" in the source')


def _shows(answer: Answer, text: str) -> bool:
    if answer.is_html:
        return squeeze(text) in answer.markup.visible_words
    value = parse_json(answer.text)
    return text in answer.text or (value is not MISSING and text in as_text(value))


def _holds(answer: Answer, text: str) -> bool:
    return text in answer.text or _shows(answer, text) or squeeze(text) in answer.markup.words


def _judge_json(answer: Answer, seen: str, attempt: Attempt) -> None:
    if not (wanted := attempt.check.expect.json_):
        return
    document = parse_json(answer.text)
    if document is MISSING:
        raise Failed(f"{seen}; expected JSON")
    for path, expected in wanted.items():
        actual = at_path(document, path)
        if not same(actual, attempt.expand_within(expected)):
            found = "missing" if actual is MISSING else attempt.brief(as_text(actual))
            raise Failed(f"{seen}; {path} is {found}, expected {as_text(expected)}")
