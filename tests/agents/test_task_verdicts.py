"""Scripted agents, each caught with the right status. Some write to the repository, so it is this file's own."""

import json
import subprocess
from pathlib import Path

import pytest
from support.agents import FEATURE, checkouts, left_on_engine, task, worktree_of
from support.trees import LONG, ORCH, Tree, git, remove_labelled, statuses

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

    finish = f'{FEATURE}; echo "$ORCH_TASK_FAILURE" > {tmp_path}/told'
    done = attempt(finish, "--message", "Add the feature", code=0)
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

    repository.orch("new", "held")
    again = attempt(finish, code=0)
    assert (again["candidate"], again["agent"], tree.notes()) == (done["candidate"], None, ["first"])
    stricter = attempt(finish, "--protect", "notes.txt")
    assert (stricter["status"], stricter["base"], stricter["agent"]) == ("contract-changed", main, None)
    repository.orch("down", "held", "--worktree")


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


def test_a_write_to_main_that_gets_round_the_fence_stays_on_the_record(repository):
    main = git(repository.path, "rev-parse", "main")
    script = f"{FEATURE}; git add .; git commit -qm Mine; git rev-parse HEAD > ../notes/.git/refs/heads/main"
    try:
        caught = task(repository, "trespass", script, "--attempts", "2")
        again = task(repository, "trespass", "true")
    finally:
        git(repository.path, "update-ref", "refs/heads/main", main)
    assert (caught["status"], caught["attempts"], again["status"]) == ("protected-write", 1, "protected-write")
    assert f"(it was at {main[:12]})" in caught["summary"]
    undone = task(repository, "trespass", "true", "--must-fail-first", verify="true")
    assert (undone["status"], undone["agent"], undone["trespasses"]) == ("passed-on-base", None, caught["trespasses"])


def test_commit_hooks_and_hidden_tests_send_the_agent_back_until_it_passes(repository, tmp_path):
    (tmp_path / "spec.sh").write_text("echo the-answer; grep -q feature feature.txt\n")
    hook = repository.path / ".git/hooks/pre-commit"
    hook.write_text("! git diff --cached | grep TODO && echo formatted > stamp && git add stamp\n")
    hook.chmod(0o755)
    script = f"""echo "$ORCH_TASK_FAILURE" >> {tmp_path}/told; test ! -e spec.sh || exit
        case $ORCH_TASK_FAILURE in "") echo TODO ;; *hooks*) echo wrong ;; *) echo feature ;; esac > feature.txt"""
    try:
        options = ("--hidden", str(tmp_path / "spec.sh"), "--attempts", "4", "--must-fail-first")
        done = task(repository, "learns", script, *options, verify="sh spec.sh", code=0)
    finally:
        hook.unlink()
    told = (tmp_path / "told").read_text()
    assert (done["attempts"], done["changed"], done["baseCompletion"]["exitCode"]) == (3, ["feature.txt", "stamp"], 2)
    assert "+TODO" in told and "exited with 1" in told and "the-answer" not in told


def test_branches_are_judged_merged_with_main_and_with_each_other(repository):
    add = "alter table notes add owner text"
    seed = "insert into notes (text, owner) values ('first', 'me')"
    edits = {
        "adds": {"migrations/002_owner.sql": add},
        "forgets-rows": {"migrations/002_owner.sql": f"{add} not null", "seed.sql": seed},
        "edits": {"migrations/001_notes.sql": "broken"},
    }
    if LONG:
        edits |= {"adds-too": {"migrations/003_owner.sql": add}, "left": {"a": "left"}, "right": {"a": "right"}}
    for name, texts in edits.items():
        tree = repository.branch(f"review-{name}")
        for path, text in texts.items():
            tree.write(path, text)
        tree.commit()
    before = (git(repository.path, "for-each-ref", "refs/heads"), checkouts(repository), left_on_engine(repository))

    refs = [f"review-{name}" for name in edits]
    adds, forgets, edited, *more, merged = repository.json("judge", *refs, "main", "--verify", "true", code=20)
    assert (adds["status"], adds["upgraded"], "already passed on the base" in adds["summary"]) == ("done", True, True)
    assert [(each["name"], each["before"]) for each in adds["schemaChanges"]] == [("column notes.owner", None)]
    assert [each["status"] for each in (forgets, edited, merged)] == ["upgrade-failed", "migration-edited", "no-change"]
    assert "001_notes.sql" in edited["summary"] and Path(forgets["error"]["log"]).is_file()
    assert [each["conflicts"] for each in more] == [["review-adds"], ["review-right"], ["review-left"]] * LONG
    assert before == (
        git(repository.path, "for-each-ref", "refs/heads"),
        checkouts(repository),
        left_on_engine(repository),
    )
    repository.orch("report", adds["environmentId"])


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
