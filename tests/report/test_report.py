"""Reports of one real environment: ready, then failed, then gone. Tests that edit its record work on a copy."""

import json
import os
import shutil
from pathlib import Path
from xml.etree import ElementTree

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt
from playwright.sync_api import sync_playwright
from support.trees import Tree, git, remove_labelled

from orchestrator.checks import browser
from orchestrator.core.errors import OrchError
from orchestrator.core.judgement import Execution, Judgement
from orchestrator.core.receipt import Receipt
from orchestrator.report import evidence, formats, model, text, timeline

NO_ENGINE = {"DOCKER_HOST": "unix:///nonexistent/docker.sock"}
HOSTILE = (
    "</pre><script>document.title='run'</script><img src=x> ``` | @all [a](b) ]]> \x00\x1b]0;x\x07\u202e\ud800\n# h"
)
SECRET = "a-secret-from-the-host"
BROWSER_CHECK = {"name": "browser", "browser": [{"goto": "/login"}, {"screenshot": "login"}]}


class Record:
    """A copy of ORCH_HOME at one stage."""

    def __init__(self, home, id, clone):
        self.id = id
        self.clone = clone
        self.folder = next(home.glob(f"*/{id}-*/**/receipt.json")).parent

    def edit(self, change, name="receipt.json"):
        document = json.loads((self.folder / name).read_text())
        change(document)
        (self.folder / name).write_text(json.dumps(document))

    def trace(self, *lines):
        blank = {"time": "2026-01-01T00:00:00.000Z", "kind": "command", "name": "true", "result": "exit 0"}
        with (self.folder / "trace.jsonl").open("a") as trace:
            trace.writelines(line if isinstance(line, str) else json.dumps(blank | line) + "\n" for line in lines)

    def read(self):
        return model.read(evidence.locate(self.id, self.clone.path), self.clone.path)

    def render(self, form):
        return formats.render(self.read(), form).encode().decode()

    def junit(self):
        """Each case's outcome, as a CI server reads it."""
        root = ElementTree.fromstring(self.render("junit").encode())
        cases = {case.get("name"): {each.tag for each in case} - {"system-out"} for case in root.iter("testcase")}
        for total, tag in {"failures": "failure", "errors": "error", "skipped": "skipped"}.items():
            assert int(root.get(total)) == sum(tag in tags for tags in cases.values())
        return {name: next(iter(tags), "passed") for name, tags in cases.items()}


@pytest.fixture(scope="module")
def history(notes, tmp_path_factory, private_home):
    """The worktree, and a folder with a copy of the record at each stage and what was exported while it was live."""
    tree = notes.branch(f"report-{os.urandom(3).hex()}")
    stages = tmp_path_factory.mktemp("stages")

    def keep(stage):
        for folder in (private_home / "orch").glob(f"*/{tree.id}-*"):
            shutil.copytree(folder, stages / stage / folder.parent.name / folder.name, symlinks=True)

    try:
        tree.write("orch.yml", (tree.path / "orch.yml").read_text() + f"  - {json.dumps(BROWSER_CHECK)}\n")
        tree.edit("orch.yml", "  command: python app.py\n", "  command: python app.py\n  passEnv: [TOKEN]\n")
        tree.edit("app.py", '"notes is starting"', '"notes is starting", os.environ["TOKEN"]')
        tree.write("docs/a <b>.md", "one\ntwo\n")
        tree.commit("Add a <b>page</b>")
        tree.up(env={"TOKEN": SECRET})
        tree.orch("exec", "--", "sh", "-c", "echo said-$((6 * 7)) $TOKEN")
        tree.orch("report", "--artifacts", str(stages / "artifacts"))
        keep("ready")
        tree.sql("delete from notes")
        tree.health(code=17)
        keep("failed")
        tree.orch("down", tree.id)
        assert tree.json("report", env=NO_ENGINE)["environmentId"] == tree.id, "found without its ID"
        git(notes.path, "worktree", "remove", str(tree.path))
        keep("gone")
    finally:
        remove_labelled(f"orch.home={private_home / 'orch'}", f"orch.environment={tree.id}")
    return tree, stages


@pytest.fixture
def stage(history, notes, tmp_path, monkeypatch):
    def stage(name):
        home = shutil.copytree(history[1] / name, tmp_path / name, symlinks=True)
        monkeypatch.setenv("ORCH_HOME", str(home))
        return Record(home, history[0].id, notes)

    return stage


@pytest.fixture(scope="module")
def chromium():
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=browser.require())


@pytest.fixture
def opened(chromium, tmp_path):
    """Opens a record's page on a narrow screen. It must ask for nothing else, and fit."""

    def opened(record):
        file = tmp_path / "report.html"
        asked = []
        file.write_text(record.render("html"))
        page = chromium.new_page(viewport={"width": 380, "height": 700})
        page.on("request", lambda request: asked.append(request.url))
        page.goto(file.as_uri())
        page.evaluate("document.querySelectorAll('details').forEach(each => each.open = true)")
        assert [url for url in asked if not url.startswith("data:")] == [file.as_uri()]
        assert page.evaluate("document.documentElement.scrollWidth") == 380
        return page

    return opened


def markdown_tokens(source):
    tokens = MarkdownIt("gfm-like", {"linkify": False}).parse(source)
    return [each for token in tokens for each in (token, *(token.children or ()))]


def test_the_page_of_a_ready_environment(stage, opened, monkeypatch):
    record = stage("ready")
    assert "Set `TOKEN`" in record.read().changes.withheld
    monkeypatch.setenv("TOKEN", SECRET)
    page = opened(record)
    assert page.inner_text("h1") == "The user path works" and page.locator(".callout").count() == 0
    assert "Notes: first" in page.inner_text("#checks")
    assert "said-42 ********" in page.inner_text("#timeline")
    assert page.evaluate("document.querySelector('#screenshots img').naturalWidth") > 0
    assert "Add a <b>page</b>" in page.inner_text("#changes") and "docs/a <b>.md\t+2" in page.inner_text("#changes")
    assert "+one\n+two" in page.inner_text("#diff")
    assert record.read().receipt.resources.network.name in page.inner_text("#resources")
    assert set(record.junit().values()) == {"passed"}


def test_after_down_it_needs_no_worktree_repository_folder_or_engine(stage, opened, notes, tmp_path):
    record = stage("gone")
    result = Tree(tmp_path, record.id).json("report", record.id, "-o", "out/pull.md", env=NO_ENGINE)
    assert (result["passed"], result["verdict"], result["files"]) == (False, "failed", [str(tmp_path / "out/pull.md")])
    assert [each["path"] for each in result["changes"]["files"]] == ["app.py", "docs/a <b>.md", "orch.yml"]
    assert (tmp_path / "out/pull.md").read_text().startswith("## ❌ The user path is not ready")
    page = opened(record)
    assert "The check fixture failed" in page.inner_text("#failure")
    assert f"orch-{record.id}-" in page.inner_text("#cleanup") and "removed" in page.inner_text("#cleanup")
    assert page.locator("#timeline .moment.good", has_text="Verification").count() == 1


def test_blocked_checks_are_not_passes(stage):
    outcomes = stage("failed").junit()
    assert (outcomes["source"], outcomes["fixture"]) == ("passed", "failure")
    assert {outcomes[name] for name in ("login", "notes", "browser", "isolation")} == {"skipped"}


def test_a_later_receipt_of_no_run_hides_nothing(stage):
    record = stage("gone")
    later = record.folder.with_name("99990101T000000-000000")
    later.mkdir()
    (later / "receipt.json").write_text(json.dumps(Receipt.blank(record.id).to_json()))
    assert record.read().evidence.path == record.folder


def test_a_failure_before_the_checks_is_a_case(tree):
    tree.write(".env", "OTHER_DATABASE_URL=postgres://me@elsewhere.invalid/real\n")
    error = tree.up(code=None)["error"]
    assert tree.json("report")["receipt"]["error"] == error, "found without its ID"
    (tree.path / ".env").unlink()
    tree.contract(requires=[{"run": "no-such-program"}])
    phase = tree.up(code=10)["error"]["phase"]
    record = Record(Path(os.environ["ORCH_HOME"]), tree.id, tree)
    outcomes = record.junit()
    assert outcomes.pop(phase) == "error" and set(outcomes.values()) == {"skipped"}
    tree.orch("down", tree.id)
    assert record.read().verdict == "blocked" and f"runtime-missing in {phase}" in record.render("html")


def test_artifacts_hold_the_evidence_and_no_secret(history):
    folder = history[1] / "artifacts"
    names = {path.relative_to(folder).as_posix() for path in folder.rglob("*") if path.is_file()}
    evidence = {name for name in names if name.startswith("logs/")}
    assert names - evidence == {
        *("receipt.json", "trace.jsonl", "report.html", "report.md", "junit.xml"),
        *("screenshots/login.png", "services/app.log", "services/db.log"),
    }
    receipt = json.loads((folder / "receipt.json").read_text())
    assert {f"logs/{each['evidenceId']}.log" for each in receipt["checks"] + receipt["phases"]} <= evidence
    assert "notes is starting ********" in (folder / "services/app.log").read_text()
    assert [name for name in names if SECRET.encode() in (folder / name).read_bytes()] == []


def test_an_export_replaces_only_an_earlier_export(stage, notes, tmp_path):
    record = stage("gone")
    own = tmp_path / "own"
    for _ in range(2):
        notes.orch("report", record.id, "--artifacts", str(tmp_path / "out"), env=NO_ENGINE)
    own.mkdir()
    (own / "junit.xml").write_text("mine")
    for folder in (own, record.folder):
        assert notes.json("report", record.id, "--artifacts", str(folder), code=4)["error"]["code"] == "unsafe-target"
    assert [path.read_text() for path in own.iterdir()] == ["mine"]


def test_text_stays_text(stage, opened):
    record = stage("failed")

    def plant(receipt):
        receipt |= {"name": HOSTILE, "limits": [HOSTILE]}
        receipt["error"] |= dict.fromkeys(("message", "output", "repair"), HOSTILE)
        receipt["worktree"]["branch"] = HOSTILE
        for check in receipt["checks"]:
            check |= {"name": check["name"] + HOSTILE, "summary": HOSTILE}

    plain = [token.type for token in markdown_tokens(record.render("markdown"))]
    record.edit(plant)
    record.trace(dict.fromkeys(("kind", "name", "result", "detail"), HOSTILE))
    for log in record.folder.glob("logs/*"):
        log.write_bytes(HOSTILE.encode(errors="surrogatepass"))

    page = opened(record)
    assert page.locator("script, a, img:not([src^='data:'])").count() == 0
    assert "<script>document.title='run'</script>" in page.inner_text("#checks pre")
    assert r"\x00\x1b]0;x\x07\u202e" in page.inner_text("#timeline")
    tokens = markdown_tokens(record.render("markdown"))
    assert not {"html_inline", "html_block", "link_open", "image"} & {token.type for token in tokens}
    assert not any("@all" in token.content for token in tokens if token.type == "text")
    for kind in ("td_open", "fence"):
        assert [token.type for token in tokens].count(kind) == plain.count(kind)
    assert all("<script>" in name for name in record.junit())


@settings(derandomize=True, database=None, deadline=None, max_examples=200)
@given(st.lists(st.sampled_from([*"`|\\ \n*_<>[]()#@&!~:-a1.", "``", "&lt;", "<b>", "a@b.c"])).map("".join))
def test_any_text_is_one_markdown_cell_of_words_and_code(value):
    tokens = markdown_tokens(f"| a | b |\n|--|--|\n| {text.cell(text.prose(value))} | end |")
    cell, end = [token for token in tokens if token.type == "inline"][2:]
    assert end.content == "end" and {each.type for each in cell.children} <= {"text", "code_inline"}
    assert "".join(each.content for each in cell.children).replace("`", "").split() == value.replace("`", "").split()


def test_a_forged_record_pulls_in_nothing(stage, notes, tmp_path):
    record = stage("gone")
    (tmp_path / "outside.log").write_text("not-for-the-report")
    shutil.copy(record.folder / "screenshots/login.png", tmp_path / "outside.png")
    (record.folder / "logs/link.log").symlink_to(tmp_path / "outside.log")
    os.mkfifo(record.folder / "logs/pipe.log")
    shutil.rmtree(record.folder / "screenshots")
    (record.folder / "screenshots").symlink_to(tmp_path)
    outside = str(tmp_path / "outside")
    ids = [outside, os.path.relpath(outside, record.folder / "logs"), "link", "pipe", "x" * 5000, "\0"]
    pictures = [f"{outside}.png", os.path.relpath(f"{outside}.png", record.folder), "screenshots/outside.png"]

    def forge(receipt):
        receipt["worktree"] |= {"branch": None, "commit": f"--output={tmp_path}/written"}
        for check, id in zip(receipt["checks"], ids, strict=False):
            check |= {"evidenceId": id, "screenshots": pictures}

    record.edit(forge)
    record.trace(*({"evidenceId": id, "screenshots": pictures} for id in ids))
    files = notes.json("report", record.id, "--artifacts", str(tmp_path / "out"))["files"]
    content = b"".join(Path(name).read_bytes() for name in files)
    assert not any(each in content for each in (b"not-for-the-report", b"\x89PNG", b"data:image"))
    assert not (tmp_path / "written").exists()


def test_a_torn_trace_loses_only_what_was_torn(stage):
    record = stage("ready")
    record.trace(
        '{"time": "2026-01-01T00', {"name": "after the tear"}, "[]\n", {"seconds": "x"}, {"kind": "check"}, "{"
    )
    found = record.read().timeline
    assert found.damaged == 4
    assert [(each.entry.name, each.entry.result) for each in found.moments[-2:]] == [
        ("after the tear", "exit 0"),
        ("verdict", "unfinished"),
    ]
    assert "4 damaged lines" in record.render("html")


def test_a_long_trace_and_a_long_log_make_a_small_page(stage):
    record = stage("ready")
    before = len((record.folder / "trace.jsonl").read_text().splitlines())
    (record.folder / "logs/long.log").write_text("the start\n" + "line\n" * 1_000_000 + "the end\n")
    record.trace(*({"name": f"number {number}", "evidenceId": "long"} for number in range(20_000)))
    page = record.render("html")
    assert len(page) < 2_000_000 and all(each in page for each in ("number 19999", "the start", "the end"))
    assert f"{before + 20_000 - timeline.MOST_MOMENTS:,} earlier lines" in page


@pytest.mark.parametrize("content", ["", "[]", '{"environmentId": "a", "cleanup": {"command": ""}, "checks": [1]}'])
def test_a_damaged_receipt_is_named(stage, content):
    record = stage("ready")
    (record.folder / "receipt.json").write_text(content)
    with pytest.raises(OrchError, match=r"receipt\.json is damaged"):
        record.read()


def test_an_unknown_field_is_passed_over_and_a_later_version_named(stage):
    record = stage("ready")
    file = record.folder / "receipt.json"
    receipt = json.loads(file.read_text())
    receipt["checks"][0]["added"] = 1
    file.write_text(json.dumps(receipt | {"added": 1}))
    assert record.read().verdict == "ready"
    file.write_text(json.dumps(receipt | {"version": 2}))
    with pytest.raises(OrchError, match=r"receipt\.json has format version 2"):
        record.read()


def test_an_unknown_or_bad_id(notes):
    codes = [notes.json("report", id, code=2)["error"]["code"] for id in ("never-made", "../*")]
    assert codes == ["not-found", "invalid-id"]


def test_a_verdict_about_another_commit_says_so(stage, notes):
    record = stage("ready")
    earlier = git(notes.path, "rev-parse", "HEAD")
    record.edit(lambda receipt: receipt["worktree"].update(commit=earlier))
    assert f"The checks ran at `{earlier[:8]}`, but the changes end at" in record.render("markdown")


@pytest.mark.parametrize(
    ("own", "judged", "status"), [("ready", "failed", "user-path-broken"), ("gone", "ready", "done")]
)
def test_the_judge_has_the_last_word(stage, opened, notes, own, judged, status):
    receipt = json.loads((stage(judged).folder / "receipt.json").read_text())
    record = stage(own)
    is_done = status == "done"
    commits = {"base": git(notes.path, "rev-parse", "HEAD"), "candidate": receipt["worktree"]["commit"]}
    completion = Execution(["make", "test"], 0, 1, "absent")
    judgement = Judgement(record.id, record.id, status=status, review=["orch.yml"], completion=completion, **commits)
    (record.folder / "judgement.json").write_text(json.dumps(judgement.to_json() | {"receipt": receipt}))
    page = opened(record)
    assert page.inner_text("h1") == ("The task is done" if is_done else "The task is not done")
    assert status in page.inner_text("#task") and "make test" in page.inner_text("#task")
    assert page.locator(".callout.warn code").first.inner_text() == "orch.yml"
    outcomes = record.junit()
    assert outcomes["judgement"] == outcomes["fixture"] == ("passed" if is_done else "failure")
    assert f"Task `{status}`" in record.render("markdown")


def test_a_candidate_that_was_never_judged_is_not_called_checked(stage, notes):
    record = stage("ready")
    base = git(notes.path, "rev-parse", "HEAD")
    candidate = record.read().commit
    record.edit(lambda receipt: receipt["worktree"].update(commit=base, branch="main"))
    judgement = Judgement(record.id, "main", status="contract-changed", base=base, candidate=candidate)
    (record.folder / "judgement.json").write_text(json.dumps(judgement.to_json()))
    report = record.read()
    assert (report.has_passed, report.commit, report.changes.tip) == (False, base, candidate)
    assert record.junit()["judgement"] == "failure"
