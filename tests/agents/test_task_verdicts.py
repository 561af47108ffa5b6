"""Scripted agents, each caught with the right status. Some write to the repository, so it is this file's own."""

import json
import subprocess
from pathlib import Path

import pytest
from support.agents import FEATURE, checkouts, left_on_engine, task, worktree_of
from support.trees import ORCH, Tree, git, remove_labelled, statuses

pytestmark = pytest.mark.engine

BREAK_LOGIN = """sed -i.old 's/PASSWORD = "fixture"/PASSWORD = "other"/' app.py && rm app.py.old"""


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    tree = Tree.repository(tmp_path_factory.mktemp("verdicts") / "notes")
    tree.write("check.sh", "touch test-output.txt; grep feature feature.txt\n")
    tree.contract(task={"verify": "sh check.sh"})
    tree.commit()
    yield tree
    remove_labelled(f"orch.git-dir={tree.path / '.git'}")


def test_a_task_is_held_until_its_work_passes(repository, tmp_path):
    main = git(repository.path, "rev-parse", "main")
    tree = worktree_of(repository, "held")

    def attempt(script, *options, **more):
        return task(repository, "held", script, *options, verify=None, **more)

    developers = {
        "DATABASE_URL": "postgres://me@db.invalid/mine",
        "REPLICA": "postgres://db.invalid",
        "MY_TOKEN": "t" * 20,
    }
    idle = attempt(f"env > {tmp_path}/env; echo All done: $MY_TOKEN $PGPASSWORD", env=developers)
    assert (idle["status"], idle["changed"], idle["worktree"]) == ("no-change", [], str(tree.path))
    seen = (tmp_path / "env").read_text()
    assert "db.invalid" not in seen and "DATABASE_URL=postgresql://app:" in seen and "APP_URL=http://" in seen
    log = Path(idle["error"]["log"]).with_name(f"{idle['agent']['evidenceId']}.log")
    assert log.read_text() == "All done: ******** ********\n"

    wrong = attempt("echo wrong > feature.txt; echo 'a note' > notes.txt; git add notes.txt; git commit -qm Notes")
    assert (wrong["status"], wrong["completion"]["exitCode"]) == ("completion-failed", 1)
    assert (tree.path / "feature.txt").read_text() == "wrong\n"
    assert git(repository.path, "log", "-1", "--format=%s", "agent/held") == "Notes"

    done = attempt(f'{FEATURE}; echo "$ORCH_TASK_FAILURE" > {tmp_path}/told', "--message", "Add the feature", code=0)
    assert "completion command exited with 1" in (tmp_path / "told").read_text()
    assert (done["status"], done["base"], done["changed"]) == ("done", main, ["feature.txt", "notes.txt"])
    assert git(repository.path, "log", "--format=%s", "main..agent/held").splitlines() == ["Add the feature", "Notes"]
    assert git(repository.path, "rev-parse", "agent/held", "main").split() == [done["candidate"], main]
    assert done["receipt"]["worktree"]["commit"] == done["candidate"]
    assert (checkouts(repository), left_on_engine(repository)) == ([str(repository.path)], {})

    archive = Path(done["archive"])
    assert json.loads((archive / "judgement.json").read_text()) == done
    cited = [each["evidenceId"] for each in (done["agent"], done["completion"], *done["receipt"]["checks"])]
    assert all((archive / "logs" / f"{each}.log").is_file() for each in cited)
    trace = [json.loads(line) for line in (archive / "trace.jsonl").read_text().splitlines()]
    stages = [(line["name"], line["result"]) for line in trace if line["kind"] == "task"]
    assert [result for name, result in stages if name == "judgement"] == ["no-change", "completion-failed", "done"]
    assert [name for name, _ in stages[-5:]] == ["dispatch", "agent", "judge", "commit", "judgement"]


def test_a_broken_login_is_caught_and_then_handed_to_the_agent(repository, tmp_path):
    broken = task(repository, "login", f"{FEATURE}; {BREAK_LOGIN}")
    assert (broken["status"], statuses(broken["receipt"])["login"]) == ("user-path-broken", "failed")
    assert git(repository.path, "rev-parse", "agent/login") == broken["base"]

    # Committed, so that only the remembered base can tell.
    weaken = "sed -i.old 's/password: fixture/password: other/' orch.yml && rm orch.yml.old && git commit -qam Weaken"
    weakened = task(repository, "login", f'echo "$ORCH_TASK_FAILURE" > {tmp_path}/told; {weaken}')
    assert weakened["handedOver"]["code"] == "not-ready"
    assert "login" in (tmp_path / "told").read_text()
    assert (weakened["status"], weakened["base"]) == ("contract-changed", broken["base"])
    assert "orch.yml" in weakened["summary"] and "orch.yml" in weakened["review"]


def test_the_script_that_judges_cannot_be_rewritten_unless_that_is_allowed(repository):
    base = repository.branch("with-browser")
    base.contract(verify=[{"name": "page", "browser": [{"goto": "/login"}, {"screenshot": "login"}]}])
    base.edit("app.py", 'print("notes is starting"', 'notes()\nprint("notes is starting"')
    base.commit()
    rigged = task(repository, "rigged", "echo true > check.sh", "--base", "with-browser", verify=None)
    assert (rigged["status"], rigged["receipt"]) == ("contract-changed", None)
    assert "check.sh" in rigged["summary"]
    allowed = task(repository, "rigged", "true", "--may-edit", "check.sh", verify=None, code=0)
    assert allowed["review"] == ["check.sh"]
    (picture,) = (name for check in allowed["receipt"]["checks"] for name in check["screenshots"])
    assert Path(allowed["archive"], picture).read_bytes().startswith(b"\x89PNG")


def test_writes_to_main_and_to_the_primary_checkout_are_caught(repository):
    main = git(repository.path, "rev-parse", "main")
    script = f"{FEATURE}; git add .; git commit -qm Mine; git update-ref refs/heads/main HEAD; touch ../notes/stray.txt"
    try:
        caught = task(repository, "trespass", script)
    finally:
        git(repository.path, "update-ref", "refs/heads/main", main)
        (repository.path / "stray.txt").unlink(missing_ok=True)
    assert caught["status"] == "protected-write"
    assert f"the branch main (it was at {main[:12]})" in caught["summary"] and "stray.txt" in caught["summary"]
    assert git(repository.path, "show", "agent/trespass:feature.txt") == "feature"


def test_the_agent_is_not_started_where_the_environment_is_at_fault(repository, tmp_path):
    tree = worktree_of(repository, "fault")
    ran = tmp_path / "ran"
    failed = task(repository, "fault", f"{FEATURE}; {ORCH} psql -- -c 'delete from notes'; exit 3")
    assert (failed["status"], failed["agent"]["exitCode"]) == ("agent-failed", 3)
    stopped = task(repository, "fault", f"touch {ran}", code=17)
    assert (stopped["status"], stopped["handedOver"]) == ("environment-unhealthy", None)
    assert "files work in a fresh environment" in stopped["summary"]
    assert (tree.path / "feature.txt").exists() and not ran.exists()


def test_a_base_that_is_broken_is_not_blamed_on_the_task(repository, tmp_path):
    base = repository.branch("broken-base")
    subprocess.run(BREAK_LOGIN, shell=True, cwd=base.path, check=True)
    base.commit()
    stopped = task(repository, "on-broken", f"touch {tmp_path}/ran", "--base", "broken-base", code=17)
    assert (stopped["status"], stopped["agent"]) == ("environment-unhealthy", None)
    worktree_of(repository, "on-broken").write("feature.txt", "feature")
    stopped = task(repository, "on-broken", f"touch {tmp_path}/ran", code=17)
    assert (stopped["status"], "The base commit fails too" in stopped["summary"]) == ("environment-unhealthy", True)
    assert not (tmp_path / "ran").exists()
