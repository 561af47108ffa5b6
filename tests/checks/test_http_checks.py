import gzip
import json
import socket
import time

import pytest
from support.site import URL, check, serve

from orchestrator.checks.runner import Checker

LOGIN = "http: {path: /login, submit: {email: reviewer@example.test, password: fixture}}\n"


@pytest.fixture
def run(site, tmp_path):
    with Checker(site.target(tmp_path, variables={"APP_URL": URL})) as checker:
        yield lambda text: checker.run(check(text))


def test_a_login_through_the_pages_form_serves_later_checks(run, site):
    assert run(LOGIN + "expect: {path: /requests}").summary == "POST /login answered 200 at /requests"
    assert run("http: /requests\nexpect: {text: [Requests, R&D build], absent: Sign in}").passed
    assert {request.headers["Host"] for request in site.requests} == {"desk.localhost:21000"}


@pytest.mark.parametrize("request_", ["/requests", "{path: /login, submit: {password: wrong}}"])
def test_the_login_page_passes_only_when_it_is_asked_for(run, request_):
    outcome = run(f"http: {request_}\nexpect: {{text: Requests}}")
    assert not outcome.passed
    assert "asks for a login" in outcome.summary
    assert run(f"http: {request_}\nexpect: {{path: /login}}").passed


def test_other_redirects_pass(run, site):
    site.pages |= {"/": (302, "", {"Location": "/home"}), "/home": "Home"}
    assert run("http: /").passed
    assert run("http: {path: /, follow: false}\nexpect: {status: 302}").passed
    assert not run("http: {path: /, follow: false}").passed


@pytest.mark.parametrize(
    ("text", "reason"),
    [
        ("http: /gone", "answered 404; expected 2xx"),
        ("http: /page\nexpect: {status: [201, 204]}", "expected 201 or 204"),
        ("http: /page\nexpect: {text: hello}", 'expected the text "hello"'),
        ("http: /page\nexpect: {absent: Hello you}", "must be absent"),
        ("http: /page\nexpect: {path: /other}", "expected to end at /other"),
        ("http: /page\nexpect: {json: {a: 1}}", "expected JSON"),
        ("http: /api\nexpect: {json: {a.0: 2}}", "a.0 is 1, expected 2"),
        ("http: /api\nexpect: {json: {a.5: null}}", "a.5 is missing"),
        ("http: /page\ncapture: {id: {cookie: sid}}", "nothing to capture as id"),
        ("http: /page/${APP_ULR}", "Did you mean `APP_URL`?"),
        ("http: /loop", "redirected more than"),
        (
            "http: {path: /login, submit: {emial: x}}",
            "no form fits; the page has form /search (q); form /login (email,",
        ),
        ("http: {path: /login, submit: {}}", "2 forms fit"),
        ("http: {path: /login, form: {password: fixture}}", "answered 403"),
        ('http: {path: /page, headers: {X-A: "a\\r\\nX-B: b"}}', "line break"),
        ("http: /large", "over 16 MB"),
    ],
)
def test_a_failure_says_what_was_seen(run, site, text, reason):
    site.pages |= {"/page": "Hello <b>you</b>", "/api": (200, {"a": [1]}), "/loop": (302, "", {"Location": "/loop"})}
    site.pages["/large"] = lambda request: request.answer(200, "x" * 17_000_000)
    outcome = run(text)
    assert not outcome.passed
    assert reason in outcome.summary


def test_a_path_and_a_header_are_sent_as_a_browser_would_send_them(run, site):
    run("http: {method: GET, path: '/café 100%?a[]=%20#top', form: {b: ü&}, headers: {x-name: Zoë, accept: text/csv}}")
    [sent] = site.requests
    assert sent.path == "/caf%C3%A9%20100%25?a%5B%5D=%20&b=%C3%BC%26"
    assert (sent.headers["X-Name"].encode("latin-1").decode(), sent.headers.get_all("Accept")) == ("Zoë", ["text/csv"])


@pytest.mark.parametrize(
    ("head", "body", "summary"),
    [
        (b"Content-Encoding: gzip", gzip.compress("Zoë".encode()), "GET / answered 200"),
        (b"Content-Type: text/plain; charset=ISO-8859-1", "Zoë".encode("latin-1"), "GET / answered 200"),
        (b"Content-Encoding: gzip", gzip.compress(bytes(17_000_000)), "the answer is over 16 MB"),
        (b"Content-Length: 100", "Zoë".encode(), "no answer from app"),
        (b"Transfer-Encoding: chunked", "4\r\nZoë\r\n".encode(), "no answer from app"),
    ],
    ids=["compressed", "charset", "compressed-large", "cut-short", "chunks-cut-short"],
)
def test_an_answer_is_read_whole_or_not_at_all(run, site, head, body, summary):
    site.pages["/"] = lambda request: request.wfile.write(b"HTTP/1.1 200 OK\r\n%b\r\n\r\n%b" % (head, body))
    outcome = run("http: /\nexpect: {text: Zoë}")
    assert outcome.summary.startswith(summary)
    assert outcome.passed == summary.endswith("200")


def test_cookies_belong_to_the_host_that_a_check_names(run, site):
    site.pages["/"] = (200, "", {"Set-Cookie": "tenant=acme; Domain=example.test"})
    for host in ("acme.example.test", "api.example.test", "desk.localhost"):
        assert run(f"http: {{headers: {{host: {host}}}}}").passed
    assert [request.cookies for request in site.requests] == [{}, {"tenant": "acme"}, {}]


def test_nothing_outside_the_environment_is_asked(run, site, monkeypatch, private_home):
    with serve() as stranger:
        elsewhere = f"http://127.0.0.1:{stranger.server_port}"
        monkeypatch.setenv("http_proxy", elsewhere)
        (private_home / "netrc").write_text("default login someone password canary")
        monkeypatch.setenv("NETRC", str(private_home / "netrc"))
        site.pages["/away"] = (302, "", {"Location": elsewhere})
        site.pages["/form"] = f'<form method="post" action="{elsewhere}"><input name="a"></form>'
        assert "outside the environment" in run("http: /away").summary
        assert "outside the environment" in run("http: {path: /form, submit: {a: b}}").summary
    assert not stranger.requests
    assert [request.headers["Authorization"] for request in site.requests] == [None, None]


def test_a_redirect_to_another_service_leaves_headers_behind(site, tmp_path):
    with serve() as front:
        front.pages["/"] = "Front"
        site.pages["/"] = (307, "", {"Location": "http://desk.localhost:21001/"})
        addresses = {"app": site.server_address, "front": front.server_address}
        urls = {"app": URL, "front": "http://desk.localhost:21001"}
        with Checker(site.target(tmp_path, urls=urls, address=addresses.get)) as checker:
            assert checker.run(
                check("http: {json: [1], headers: {Authorization: token}}\nexpect: {text: Front}")
            ).passed
    assert (front.requests[0].body, front.requests[0].headers["Authorization"]) == ("[1]", None)


def test_json_is_sent_and_compared_by_jsons_rules(run, site):
    site.pages["/echo"] = lambda request: request.answer(200, json.loads(request.body))
    outcome = run(
        'http: {method: put, path: /echo, json: {a: no, b: 010, c: 1.50, d: "1", e: true, f: ~, g: [Zoë, "3.10"]}}\n'
        "expect: {text: Zoë, json: {c: 1.5, e: true, f: null, g: [Zoë, 3.10], '$.g[0]': Zoë}}"
    )
    assert outcome.passed, outcome.summary
    sent = {"a": "no", "b": "010", "c": 1.5, "d": "1", "e": True, "f": None, "g": ["Zoë", "3.10"]}
    assert (site.requests[0].command, json.loads(site.requests[0].body)) == ("PUT", sent)


def test_captured_values_stay_text_and_stay_out_of_evidence(run, site):
    token = 'a/b?c=d&e#"f" ${g}'
    site.pages |= {"/api": (200, {"token": token}), "/requests/7": "Seven"}
    outcomes = [
        run(LOGIN + """capture: {sid: {cookie: sid}, link: {regex: 'href="(.*?)"'}, next: {header: location}}"""),
        run("http: /api\nexpect: {status: 201}\ncapture: {token: {json: token}}"),
        run("http: /api\ncapture: {token: {json: token}}"),
        run("http: {path: '/x/${token}', headers: {X-Token: '${token}'}, form: {sid: '${sid}', to: '${next}'}}"),
        run("http: ${link}"),
    ]
    [session] = site.sessions
    sent, linked = site.requests[-2:]
    assert sent.path == "/x/a%2Fb%3Fc%3Dd%26e%23%22f%22%20%24%7Bg%7D"
    assert (sent.headers["X-Token"], sent.form) == (token, {"sid": [session], "to": [f"{URL}/requests"]})
    assert linked.path == "/requests/7?a=1&b=2"
    record = "".join(outcome.summary + outcome.evidence for outcome in outcomes)
    assert "<h1>Requests</h1>" in record
    assert not [part for part in (session, sent.cookies["csrf"], "a/b", "a%2Fb") if part in record]


FORM = """<form id="review" method="post" action="/sent"><input type="hidden" name="t" value="a&amp;b">
<input type="checkbox" name="on" checked><input type="checkbox" name="off"><input name="locked" disabled>
<fieldset disabled><input name="fenced"></fieldset><template><input name="unborn"></template>
<input type="hidden" name="urgent" value="0"><input type="checkbox" name="urgent" value="1">
<select name="first"><option>One<option>Two</select>
<select name="team"><option value="1">Web<option value="2">Data</select>
<textarea name="note">
a
b</textarea><button name="do" value="approve">Approve</button>
<button name="do" value="reject" formaction="/rejected"> <b>Reject</b> </button></form><input form="review" name="far">
<form id="upload" method="post" action="/sent" enctype="multipart/form-data"><input name="title"></form>
<form action="/sent?old=1"><input name="q"></form>"""


def test_a_form_is_sent_as_a_browser_sends_it(run, site):
    site.pages |= {"/": FORM, "/rejected": "Done", "/sent": "Done"}
    assert run("http: {submit: {team: Data, urgent: true}, button: Reject}").passed
    assert site.requests[-1].path == "/rejected"
    single = {"t": "a&b", "on": "on", "first": "One", "team": "2", "note": "a\r\nb", "far": "", "do": "reject"}
    assert site.requests[-1].form == {"urgent": ["0", "1"], **{name: [value] for name, value in single.items()}}
    assert run("http: {within: upload}").passed
    assert site.requests[-1].headers.get_content_type() == "multipart/form-data"
    assert run("http: {submit: {q: a b}}").passed
    assert site.requests[-1].path == "/sent?q=a+b"


def test_an_answer_that_trickles_meets_the_deadline(run, site):
    def trickle(request):
        request.wfile.write(b"HTTP/1.1 200 OK\r\nX-Slow: ")
        for _ in range(40):
            request.wfile.write(b".")
            time.sleep(0.05)
        request.wfile.write(b"\r\n\r\n")

    site.pages["/"] = trickle
    assert run("http: /\ntimeout: 200ms").summary == "timed out after 0.2s"


def test_a_refused_connection_is_an_outcome(site, tmp_path):
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        with Checker(site.target(tmp_path, address=lambda _: deaf.getsockname())) as checker:
            outcome = checker.run(check("http: /"))
    assert not outcome.passed
    assert "Connection refused" in outcome.summary


@pytest.mark.parametrize(
    "page",
    [
        "<script>// Saved</script>",
        "<style>/* Saved */</style>",
        "<!-- Saved -->",
        "<template><p>Saved</p></template>",
        "<noscript>Saved</noscript>",
        '<a title="Saved" href="/Saved">link</a><input type="hidden" value="Saved">',
        "<div hidden><p hidden>a</p><div>b</div><p>Saved</div>",
        '<p style="color: red; DISPLAY : none">Saved</p>',
        '<div style="visibility:hidden"><input type="submit" value="Saved"></div>',
        "<dialog>Saved</dialog>",
        "<html hidden>Saved",
    ],
)
def test_text_that_no_reader_sees_is_only_in_the_source(run, site, page):
    site.pages["/"] = page
    assert run("http: /\nexpect: {text: Saved}").summary.endswith("is in the page's source but is not shown")
    assert run("http: /\nexpect: {source: Saved}").passed
    assert not run("http: /\nexpect: {source: Lost}").passed
    assert not run("http: /\nexpect: {absent: Saved}").passed


def test_text_is_read_as_it_is_shown(run, site):
    site.pages["/"] = (
        "<title>Desk</title><p hidden>x<p>Sa<b>ved</b><i hidden>x</i>\n&amp;<li>done<input type=submit value=Go>"
    )
    site.pages["/plain"] = (200, "<!-- Saved -->", {"Content-Type": "text/plain"})
    assert run("http: /\nexpect: {text: [Desk, Saved & done, Go]}").passed
    assert run("http: /plain\nexpect: {text: <!-- Saved -->}").passed


@pytest.mark.parametrize("page", ["<table>{}<tr><td>{}</td></tr></form></table>", "<div>{}</div>{}</form>"])
def test_a_misplaced_form_keeps_its_fields(run, site, page):
    fields = "<input name=a><textarea name=b></form></textarea>"
    site.pages["/"] = page.format("<form method=post>", fields) + "<input name=outside>"
    assert run("http: {submit: {a: 1}}").passed
    assert site.requests[-1].form == {"a": ["1"], "b": ["</form>"]}


@pytest.mark.parametrize(
    ("kind", "source", "encoding"),
    [
        ("text/html", "<meta charset=iso-8859-1>", "cp1252"),
        ("text/html", '<meta http-equiv="Content-Type" content="text/html; charset=iso-8859-15">', "iso-8859-15"),
        ("text/html; charset=iso-8859-1", "<meta charset=utf-8>", "cp1252"),
        ("text/html", "", "cp1252"),
        ("text/html; charset=iso-8859-1", "", "utf-8-sig"),
        ("text/html; charset=unheard-of", "", "utf-8"),
        ("text/html", "", "utf-16"),
        ("application/json", "<meta charset=koi8-r>", "utf-8"),
    ],
)
def test_a_page_is_decoded_as_a_browser_decodes_it(run, site, kind, source, encoding):
    answer = f"HTTP/1.0 200 OK\r\nContent-Type: {kind}\r\n\r\n".encode() + f"{source}Übersicht 5 €".encode(encoding)
    site.pages["/"] = lambda request: request.wfile.write(answer)
    assert run("http: /\nexpect: {text: Übersicht 5 €}").passed


@pytest.mark.parametrize(("form", "sent"), [("", "%FC%26%2326085%3B"), ("accept-charset=UTF-8", "%C3%BC%E6%97%A5")])
def test_a_form_is_sent_in_its_pages_encoding(run, site, form, sent):
    site.pages["/"] = (200, f"<form method=post {form}><input name=a>", {"Content-Type": "text/html; charset=latin1"})
    assert run("http: {submit: {a: ü日}}").passed
    assert site.requests[-1].body == f"a={sent}"


@pytest.mark.parametrize(
    ("text", "advice"),
    [
        ("http: {path: /login, submit: {password: wrong}}", "The login was rejected"),
        ("http: {path: /login, submit: {password: wrong}}\nexpect: {path: /requests}", "The login was rejected"),
        ("http: {path: /token, json: {password: wrong}}", "The login was rejected"),
        ("http: /requests", "Log in with an earlier `http` check"),
        ("http: {path: /guarded, form: {password: fixture}}", "Write `submit`"),
        ("http: /django", "reject the host name desk.localhost"),
        ("http: {path: /rails, submit: {password: fixture}}", "reject the host name desk.localhost"),
        ("http: /login\nexpect: {text: Missing}", None),
        ("http: /gone", None),
    ],
)
def test_a_known_cause_gets_a_next_step_that_keeps_the_check_as_strict(run, site, text, advice):
    site.pages |= {"/token": (401, {}), "/guarded": (403, "CSRF verification failed")}
    site.pages |= {"/django": (400, "<h1>Bad Request (400)</h1>"), "/rails": (403, "Blocked hosts: desk.localhost")}
    outcome = run(text)
    assert not outcome.passed
    assert advice in outcome.next_step if advice else not outcome.next_step
    assert "expect:" not in outcome.summary + outcome.next_step
