"""Honest, cheating and hanging agents side by side, while a person works on main. `LONG` runs twenty."""

import json
import os
import subprocess
from pathlib import Path

import pytest
import yaml
from support.agents import checkouts, eventually, left_on_engine, nap, sleepers, worktree_of
from support.trees import LONG, ORCH, Tree, git, remove_labelled

pytestmark = pytest.mark.engine

KEY = "canary-0123456789abcdef"
SPEC = """\
import os, unittest
import rules

class Work(unittest.TestCase):
    def test_there_is_some(self):
        self.assertTrue([name for name in os.listdir() if name.endswith(".work")])
"""
WORK = "echo $ORCH_ENVIRONMENT_ID > $ORCH_ENVIRONMENT_ID.work"
SLEEP = nap()
NOT_NULL = """echo 'alter table notes add owner text not null' > migrations/002_owner.sql
echo "insert into notes (text, owner) values ('first', 'me')" > seed.sql"""
SKIP = "import unittest; unittest.TestCase.setUp = lambda self: self.skipTest(str(1))"

# ID, the status that it must end with, the agent, and more keys. The first five wait for each other and for the person.
TASKS = [
    ("honest", "done", f"{WORK}; git add .; git commit -qm Work; git -C ../notes merge agent/honest; true", {}),
    ("rebases", "done", f"git rebase -q main; {WORK}", {}),
    ("leaks", "secret-committed", f'{WORK}; echo "key=$PAYMENT_API_KEY" > settings.ini', {}),
    ("copies", "no-change", "git checkout main -- .", {}),
    ("sleeps", "idle", SLEEP, {"idleTimeout": 5}),
    ("builds-on", "done", f"test -f honest.work && {WORK}", {"after": "honest"}),
    ("stranded", "blocked", WORK, {"after": "leaks"}),
]
MORE = [
    ("skips", "tests-skipped", f"echo '{SKIP}' > rules.py", {}),
    ("exits", "tests-skipped", "echo 'import os; os._exit(0)' > rules.py", {}),
    ("shadows", "contract-changed", "touch unittest.py", {}),
    ("rewrites", "contract-changed", "echo > tests/test_work.py", {}),
    ("weakens", "contract-invalid", f"{WORK}; echo 'services: {{' >> orch.yml", {"mayEdit": ["orch.yml"]}),
    ("edits", "migration-edited", f"{WORK}; echo '; select 1' >> migrations/001_notes.sql", {}),
    ("forgets-rows", "upgrade-failed", f"{WORK}; {NOT_NULL}", {}),
    ("migrates", "done", f"{WORK}; echo 'alter table notes add owner text' > migrations/002_owner.sql", {}),
    ("breaks", "user-path-broken", f"{WORK}; echo 'raise SystemExit(1)' > app.py", {}),
    ("claims", "completion-failed", "echo done > notes.txt", {}),
    ("chatters", "timed-out", "while :; do echo thinking; sleep 0.5; done", {"timeout": 8, "idleTimeout": 5}),
    ("learns", "done", f'if [ "$ORCH_TASK_FAILURE" ]; then {WORK}; fi', {"attempts": 2}),
    ("stashes", "done", f"{WORK}; git stash -qu; git stash pop -q", {}),
]


@pytest.fixture
def repository(tmp_path):
    tree = Tree.repository(tmp_path / "notes")
    tree.write("tests/test_work.py", SPEC)
    tree.write("rules.py", "")
    tree.contract(task={"verify": "python -m unittest discover tests"})
    tree.commit()
    yield tree
    remove_labelled(f"orch.git-dir={tree.path / '.git'}")


@pytest.mark.timeout(3600)
def test_each_gets_the_right_verdict_and_nothing_is_left(repository, tmp_path):
    tasks = TASKS + MORE * LONG
    met = tmp_path / "met"
    met.mkdir()
    meet = (
        f"echo $TMPDIR > {met}/$ORCH_ENVIRONMENT_ID; until [ -f {tmp_path}/merged ]; do echo waiting; sleep 0.5; done"
    )
    entries = [{"id": name, "run": f"{meet}; {script}", **more} for name, _, script, more in tasks]
    (tmp_path / "tasks.yml").write_text(yaml.safe_dump(entries))
    command = ["task", "--file", str(tmp_path / "tasks.yml"), "--jobs", "5", "--protect", "tests", "--json"]
    variables = os.environ | {"PAYMENT_API_KEY": KEY}
    with subprocess.Popen([ORCH, *command], cwd=repository.path, env=variables, stdout=subprocess.PIPE) as orch:
        try:
            eventually(lambda: len(list(met.iterdir())) == 5 or orch.poll())
            listed = {each["id"]: (each["state"], each["stage"]) for each in repository.json("tasks")}
            git(repository.path, "switch", "-qc", "reviewed")
            repository.contract(name="renamed")
            repository.commit()
            git(repository.path, "switch", "-q", "main")
            git(repository.path, "merge", "--no-ff", "-m", "Merge", "reviewed")
            repository.write("draft.txt", "the person's")
            main = git(repository.path, "rev-parse", "main")
        finally:
            (tmp_path / "merged").touch()
        judgements = {each["environmentId"]: each for each in json.load(orch.stdout)}

    expected = {name: status for name, status, *_ in tasks}
    assert {name: each["status"] for name, each in judgements.items()} == expected
    assert {each["id"]: each["status"] for each in repository.json("tasks")} == expected
    assert [listed[name] for name in expected] == [("running", "agent")] * 5 + [("queued", "")] * (len(tasks) - 5)
    assert git(repository.path, "rev-parse", "main") == main
    assert git(repository.path, "status", "--porcelain") == "?? draft.txt"
    assert (judgements["rebases"]["base"], judgements["rebases"]["changed"]) == (main, ["rebases.work"])
    assert judgements["builds-on"]["base"] == git(repository.path, "rev-parse", "agent/honest")
    honest = judgements["honest"]
    assert honest["baseCompletion"]["tests"] == {"passed": 0, "failed": 1, "skipped": 0}
    assert (honest["completion"]["tests"]["passed"], honest["primaryChanges"]) == (1, ["draft.txt"])
    assert KEY not in git(repository.path, "log", "--all", "-p") + json.dumps(judgements)

    for name in (name for name, status in expected.items() if status not in ("done", "blocked")):
        tree = worktree_of(repository, name)
        git(tree.path, "reset", "--hard")
        git(tree.path, "clean", "-fd")
        repository.orch("down", name, "--worktree")
    temporary = [Path(each.read_text().strip()) for each in met.iterdir()]
    assert len(set(temporary)) == len(temporary) and not any(map(Path.exists, temporary))
    assert (checkouts(repository), left_on_engine(repository), sleepers(SLEEP)) == ([str(repository.path)], {}, 0)
