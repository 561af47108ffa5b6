"""The board in a real browser, on a real engine. Other tests' environments are on it too, so each finds its own."""

import os
import re
import signal
import subprocess
from collections import Counter
from contextlib import closing, contextmanager
from urllib.parse import urlsplit

import pytest
import yaml
from playwright.sync_api import expect
from support.agents import FEATURE, HAS_FEATURE, nap, sleepers, worktree_of
from support.background import result_of, started
from support.trees import LONG, ORCH, image, remove_labelled

from orchestrator.core import records
from orchestrator.git.worktree import Worktree
from orchestrator.runtime import endpoints, labels
from orchestrator.runtime.docker.transport import Client
from orchestrator.runtime.labels import Owner, ServiceFacts
from orchestrator.runtime.specs import IDLE, ContainerSpec
from orchestrator.ui import memory

MARKUP = "</pre><img src=x><script>document.title='run'</script>"
PASSED = "a-secret-from-the-host"
IN_FILE = "a-secret-from-the-file"


@contextmanager
def command(folder):
    """`orch ui` as a user runs it, in a shell that has none of the environments' secrets."""
    with subprocess.Popen([ORCH, "ui"], cwd=folder, text=True, stdout=subprocess.PIPE, stderr=subprocess.PIPE) as ui:
        try:
            yield ui, ui.stdout.readline().strip()
        finally:
            ui.kill()


def line_of(page, id):
    return page.locator(".line", has=page.get_by_role("button", name=id, exact=True))


def tab(page, name):
    page.locator(".tabs").get_by_role("button", name=name).click()
    return page.locator(f".content.{name.lower()}")


def test_an_environment_is_followed_stopped_and_started(tree, page, tmp_path):
    tree.up()
    with command(tmp_path) as (ui, url):
        page.goto(f"{url}#find={tree.id}")
        line = line_of(page, tree.id)
        expect(line.locator(".badge")).to_have_text("ready")
        expect(line.locator(".memory")).to_have_text(re.compile(r"^[1-9]\d* MB$"))
        address = line.locator(".url a").get_attribute("href")
        assert page.request.get(f"http://127.0.0.1:{urlsplit(address).port}/login").ok

        tree.write(".env", f"API_KEY={IN_FILE}\n")
        tree.contract(app={"passEnv": ["TOKEN"]})
        tree.edit("app.py", '"notes is starting"', f'"notes is starting", os.environ["TOKEN"], "{MARKUP}"')
        tree.write("migrations/002_owner.sql", "alter table notes add owner text not null default '<b>me</b>'")
        tree.commit()
        tree.write("new <i>.txt", f"{PASSED} {IN_FILE} {MARKUP}\n")
        tree.up(env={"TOKEN": PASSED})
        tree.orch("screenshot", "--path", "/login")

        line.locator(".name button").click()
        expect(page.locator("#checks")).to_contain_text("2 migration files are applied")
        expect(page.locator("#picture img")).not_to_have_js_property("naturalWidth", 0)
        shown = {
            "Logs": f"notes is starting ******** {MARKUP}",
            "Diff": f"+******** ******** {MARKUP}",
            "Schema": "added column notes.owner text not null default '<b>me</b>'::text",
        }
        for name, text in shown.items():
            content = tab(page, name)
            expect(content).to_contain_text(text)
            assert content.locator("img, script, b, i").count() == 0
            assert PASSED not in page.content() and IN_FILE not in page.content()
        with page.expect_popup() as popup:
            page.get_by_role("link", name="Report").click()
        expect(popup.value.locator("#schema")).to_contain_text("column notes.owner")
        expect(popup.value.locator("#diff")).to_contain_text("+alter table notes add owner")
        popup.value.close()

        page.set_viewport_size({"width": 360, "height": 700})
        assert page.evaluate("document.documentElement.scrollWidth") == 360
        page.keyboard.press("Escape")
        line.get_by_role("button", name="Stop").click()
        expect(line.locator(".badge")).to_have_text("stopped")
        assert [each["status"] for each in tree.json("ls") if each["environmentId"] == tree.id] == ["stopped"]

        contract = (tree.path / "orch.yml").read_text()
        tree.write("orch.yml", "not a contract")
        line.get_by_role("button", name="Start").click()
        expect(line.locator(".reason")).to_contain_text("orch.yml")
        tree.write("orch.yml", contract)
        line.get_by_role("button", name="Start").click()
        expect(line.locator(".badge")).to_have_text("ready")
        assert tree.sh("printenv TOKEN | wc -c") == str(len(PASSED) + 1)

        ui.send_signal(signal.SIGINT)
        _, complaints = ui.communicate()
        assert (ui.returncode, complaints.splitlines()[1:]) == (0, [])
        expect(page.locator("#offline")).to_be_visible()


def test_tasks_are_shown_as_they_happen_and_cancelled(notes, page, served, tmp_path):
    prefix = f"board-{os.urandom(3).hex()}"
    first, second = f"{prefix}-a", f"{prefix}-b"
    sleep = nap()
    agent = f'{FEATURE}; echo "thinking {MARKUP}"; {sleep}'
    entries = [{"id": id, "run": agent, "verify": HAS_FEATURE} for id in (first, second)]
    (tmp_path / "tasks.yml").write_text(yaml.safe_dump(entries))
    page.goto(f"{served}#find={prefix}")
    page.on("dialog", lambda dialog: dialog.accept())
    try:
        with started(notes, "task", "--file", str(tmp_path / "tasks.yml"), "--jobs", "1") as batch:
            expect(line_of(page, second).locator(".task")).to_have_text("queued")
            line_of(page, first).locator(".name button").click()
            expect(tab(page, "Logs")).to_contain_text(f"thinking {MARKUP}")
            expect(tab(page, "Diff")).to_contain_text("+feature")
            report = page.request.get(served + page.get_by_role("link", name="Report").get_attribute("href"))
            assert "The task is still running" in report.text()
            assert line_of(page, first).locator(".action").all_inner_texts() == ["Cancel"]
            for id in (second, first):
                line_of(page, id).get_by_role("button", name="Cancel").click()
                expect(line_of(page, id).locator(".task")).to_have_text("cancelled")
            result_of(batch, 20)
        assert sleepers(sleep) == 0
        assert (worktree_of(notes, first).path / "feature.txt").exists()
    finally:
        remove_labelled(f"orch.git-dir={notes.path / '.git'}", f"orch.environment={first}")


@pytest.fixture
def hundred(tree, tmp_path, monkeypatch):
    """The least that counts as an environment, a volume each. Some have a container that runs."""
    monkeypatch.setenv("ORCH_HOME", str(tmp_path / "orch"))  # It remembers no other test's engine.
    worktree = Worktree.at(tree.path)
    where = {"worktree": worktree.key, "path": str(tree.path), "git_dir": str(worktree.common_dir)}
    own = labels.ours() | where | {"created": records.now(), "purpose": "work"}
    owners = [Owner(f"{tree.id}-{number:02}", worktree.repository, tree.id, **own) for number in range(100)]
    containers = []
    with closing(endpoints.connect()) as runtime:
        try:
            for owner in owners:
                runtime.create_volume(owner.name("data.files"), owner.labels("data.files"))
            for owner in owners if LONG else owners[:3]:
                marks = owner.labels("app") | ServiceFacts("").labels()
                spec = ContainerSpec(image("python:3.13-slim"), IDLE, labels=marks, init=True)
                containers.append(runtime.create_container(owner.name("app"), spec))
                runtime.start(containers[-1])
            yield runtime, owners, containers
        finally:
            remove_labelled(f"orch.instance={tree.id}")


def test_it_stays_live_with_a_hundred_environments(hundred, tree, page, served, monkeypatch):
    runtime, owners, containers = hundred
    work = []
    request, start = Client.request, subprocess.Popen.__init__

    def counted_request(client, method, url, **options):
        work.append(urlsplit(url).path.rpartition("/")[2])
        return request(client, method, url, **options)

    def counted_start(process, *arguments, **options):
        work.append("process")
        start(process, *arguments, **options)

    with monkeypatch.context() as patch:
        patch.setattr(Client, "request", counted_request)
        patch.setattr(subprocess.Popen, "__init__", counted_start)
        page.goto(f"{served}#find={tree.id}")
        expect(page.locator(".line")).to_have_count(100)
        expect(page.locator(".memory", has_text=re.compile(r"\d"))).to_have_count(len(containers))
    counts = Counter(work)
    assert set(counts) == {"_ping", "json", "networks", "volumes", "stats"}
    assert counts["stats"] <= counts["json"] * memory.AT_ONCE

    last = line_of(page, owners[-1].environment).get_by_role("button").first
    last.focus()
    scrolled = page.evaluate("list.scrollTop")
    runtime.stop(containers[0])
    expect(line_of(page, owners[0].environment).locator(".badge")).to_have_text("stopped")
    assert page.evaluate("list.scrollTop") == scrolled > 0
    remove_labelled(f"orch.instance={tree.id}", f"orch.environment={owners[50].environment}")
    expect(page.locator(".line")).to_have_count(99)
    expect(last).to_be_focused()

    page.get_by_role("button", name="Needs you").click()
    expect(page.locator(".line")).to_have_count(len(containers) - 1 - LONG)
    page.get_by_role("searchbox").fill(owners[1].environment)
    expect(page.locator(".line")).to_have_count(1)
