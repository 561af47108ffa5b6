"""`http` checks."""

from urllib.parse import urlencode, urlsplit

from orchestrator.checks import addresses
from orchestrator.checks.attempt import Attempt, Failed
from orchestrator.checks.client import Answer, Client, Request
from orchestrator.checks.matching import MISSING, as_text, at_path, expect_text, extract, parse_json, same
from orchestrator.checks.wire import Body
from orchestrator.contract.checks import Capture, Http


def run(http: Http, attempt: Attempt, client: Client) -> str:
    request = _form_request(http, attempt, client) if http.submits else _request(http, attempt)
    answers = client.fetch(request, attempt, follow=http.follow)
    last = answers[-1]
    attempt.note(f"\n{last.text}")

    def find(source: Capture) -> str | None:
        if source.cookie:
            return client.cookie(source.cookie)
        if source.header:
            values = (each.headers.get_all(source.header) for each in reversed(answers))
            return ", ".join(next(filter(None, values), ()))
        found = extract(source, last.text)
        return last.unescape(found) if found and source.regex else found

    seen = _describe(answers)
    with attempt.capturing(find):
        _judge_status(last, seen, attempt)
        _judge_place(http, answers, seen, attempt)
        expect_text(attempt, seen, lambda text: _contains(last, text))
        _judge_json(last, seen, attempt)
    return seen


def _expanded(values: dict[str, str] | None, attempt: Attempt) -> dict[str, str]:
    return {name: attempt.expand(value) for name, value in (values or {}).items()}


def _request(http: Http, attempt: Attempt) -> Request:
    url, headers = addresses.resolve(attempt, http.path), _expanded(http.headers, attempt)
    body = None if http.json_ is None else Body.json(attempt.expand_within(http.json_))
    if http.form is not None:
        body = Body.form(_expanded(http.form, attempt))
    method = (http.method or ("POST" if body else "GET")).upper()
    if method == "GET" and body and http.form is not None:
        parts = urlsplit(url)
        query = "&".join(filter(None, (parts.query, body.content.decode())))
        return Request(method, parts._replace(query=query).geturl(), headers)
    return Request(method, url, headers, body)


def _form_request(http: Http, attempt: Attempt, client: Client) -> Request:
    from orchestrator.checks.forms import fill

    opening = _request(http, attempt)
    answers = client.fetch(opening, attempt)
    page = answers[-1]
    try:
        if not 200 <= page.status < 300:
            raise Failed("expected a page with a form")
        button, within = (label and attempt.expand(label) for label in (http.button, http.within))
        form = fill(page.markup, page.request.url, _expanded(http.submit, attempt), button, within)
    except Failed as failure:
        attempt.note(f"\n{page.text}")
        raise Failed(f"{_describe(answers)}; {failure}") from failure
    attempt.note(f"form fields: {', '.join(name for name, _ in form.fields)}")
    headers = {"Referer": page.request.url, **opening.headers}
    if form.method == "GET":
        return Request("GET", urlsplit(form.url)._replace(query=urlencode(form.fields)).geturl(), headers)
    headers = {"Origin": addresses.origin(page.request.url), **headers}
    return Request("POST", form.url, headers, (Body.multipart if form.multipart else Body.form)(form.fields))


def _describe(answers: list[Answer]) -> str:
    first, last = answers[0].request, answers[-1]
    ending = f" at {addresses.path_of(last.request.url)}" if len(answers) > 1 else ""
    return f"{first.method} {addresses.path_of(first.url)} answered {last.status}{ending}"


def _judge_status(answer: Answer, seen: str, attempt: Attempt) -> None:
    wanted = attempt.check.expect.status
    if answer.status not in (wanted or range(200, 300)):
        raise Failed(f"{seen}; expected {' or '.join(map(str, wanted)) or '2xx'}")


def _judge_place(http: Http, answers: list[Answer], seen: str, attempt: Attempt) -> None:
    first, last = answers[0].request, answers[-1]
    url = last.request.url
    if wanted := attempt.check.expect.path:
        if not addresses.same_place(url, addresses.resolve(attempt, wanted)):
            raise Failed(f"{seen}; expected to end at {wanted}")
    elif last.status < 300:
        moved = addresses.moved(url, first.url)
        sent = (http.form or http.submit or {}).keys()
        passwords = last.markup.passwords if (moved or sent) and "password" in last.text.lower() else set()
        if passwords & sent or (moved and (passwords or addresses.named_login(url))):
            raise addresses.not_logged_in(seen, url)


def _contains(answer: Answer, text: str) -> bool:
    if text in answer.text:
        return True
    if answer.is_html:
        return " ".join(text.split()) in answer.markup.words
    return (value := parse_json(answer.text)) is not MISSING and text in as_text(value)


def _judge_json(answer: Answer, seen: str, attempt: Attempt) -> None:
    if not (wanted := attempt.check.expect.json_):
        return
    if (document := parse_json(answer.text)) is MISSING:
        raise Failed(f"{seen}; expected JSON")
    for path, expected in wanted.items():
        if not same(actual := at_path(document, path), attempt.expand_within(expected)):
            found = "missing" if actual is MISSING else attempt.brief(as_text(actual))
            raise Failed(f"{seen}; {path} is {found}, expected {as_text(expected)}")
