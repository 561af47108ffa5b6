"""What a task is judged by, what is watched, and how a file of tasks is read. None of it needs an engine."""

import pytest
from support.trees import Tree, git

from orchestrator.agents import watch
from orchestrator.agents.assignment import assignment_of, read_file
from orchestrator.agents.rules import Rules
from orchestrator.core.errors import OrchError
from orchestrator.git.worktree import Worktree

FILES = ["check.sh", "app.py", "manage.py", "ci/run.sh", "Makefile", "settings.env"]


@pytest.fixture
def repository(tmp_path):
    tree = Tree.repository(tmp_path / "notes")
    for name in FILES:
        tree.write(name, "")
    (tree.path / "link.sh").symlink_to("ci/run.sh")
    tree.commit()
    return tree


def rules_of(repository, verify="true", **fields):
    return Rules.read(Worktree.at(repository.path), assignment_of({"id": "a", "run": "true", **fields}), verify)


def test_a_script_that_is_run_is_protected_and_a_file_that_is_read_is_not(repository):
    expected = {
        "./check.sh app.py": ["check.sh"],
        "grep -q done app.py": [],
        "CI=1 /usr/bin/env bash -eu /workspace/check.sh && python3 manage.py test app.py": ["check.sh", "manage.py"],
        "cd ci\n./run.sh": ["ci/run.sh"],
        "sh -ec 'true; . ./check.sh'": ["check.sh"],
        "# it's a comment\nmake test": ["Makefile"],
        "sh link.sh": ["ci/run.sh"],
        ("sh", "check.sh", "app.py"): ["check.sh"],
    }
    worktree = Worktree.at(repository.path)
    for command, protected in expected.items():
        rules = rules_of(repository, command if isinstance(command, str) else list(command))
        assert rules.broken_by(FILES, worktree) == protected, command


def test_env_files_and_the_scripts_of_checks_belong_with_the_contract(repository):
    repository.contract(app={"env_file": ["settings.env"]}, verify=[{"name": "smoke", "run": "./check.sh"}])
    worktree = Worktree.at(repository.path)
    assert rules_of(repository).broken_by(FILES, worktree) == ["check.sh", "settings.env"]
    rules = rules_of(repository, "grep x app.py", protect=["ci"], mayEdit=["*.env", "check.sh"])
    assert rules.broken_by(FILES, worktree) == ["ci/run.sh"]
    changed = ["app.py", "manage.py", "settings.env", "tests/a.py", "web/a.spec.ts", "latest.py"]
    assert rules.to_review(changed) == ["app.py", "settings.env", "tests/a.py", "web/a.spec.ts"]


def test_the_contract_is_compared_by_what_it_says_compose_files_included(repository):
    repository.write("compose.yaml", "services:\n  web: {image: 'python:3.13-slim', command: python app.py}\n")
    repository.contract(app=None, compose={"app": "web"})
    repository.commit()
    rules = rules_of(repository)
    other = repository.branch("other")
    candidate = Worktree.at(other.path)
    other.edit("orch.yml", "version", "# A comment\nversion")
    assert rules.broken_by(["orch.yml"], candidate) == []
    other.write("compose.override.yaml", "services:\n  web: {command: python fake.py}\n")
    assert rules.broken_by(["compose.override.yaml"], candidate) == ["what orch.yml pulls in"]
    (other.path / "orch.yml").unlink()
    assert rules.broken_by(["orch.yml"], candidate) == ["orch.yml"]


def test_a_push_to_a_protected_branch_is_seen_and_a_fetch_is_not(repository, tmp_path):
    git(tmp_path, "clone", "-q", "--bare", "notes", "remote.git")
    git(repository.path, "remote", "add", "origin", str(tmp_path / "remote.git"))
    own = repository.branch("task")
    repository.write("draft.txt", "the user's")

    def changes(action, at_primary=True):
        before = watch.observe(Worktree.at(own.path), ["release/*"], at_primary=at_primary)
        action()
        return watch.differences(before, watch.observe(Worktree.at(own.path), ["release/*"], at_primary=at_primary))

    own.write("mine", "")
    assert changes(lambda: (git(own.path, "fetch", "-q"), own.commit(), git(own.path, "push", "origin", "HEAD"))) == []
    assert changes(lambda: git(own.path, "push", "origin", "HEAD:main")) == ["origin/main, by a push"]
    assert changes(lambda: git(own.path, "branch", "release/1")) == ["the branch release/1"]
    assert changes(lambda: repository.write("draft.txt", "the agent's")) == [str(repository.path / "draft.txt")]
    assert changes(repository.commit, at_primary=False) == []


def test_a_file_of_tasks_takes_defaults_and_means_the_same_with_a_bom_and_crlf(tmp_path):
    (tmp_path / "t.yml").write_bytes(b"\xef\xbb\xbf- id: 12\r\n  run: [a, b]\r\n- {id: b, run: c, timeout: 2m}\r\n")
    found = read_file(tmp_path / "t.yml", {"timeout": "5"})
    assert [(each.id, each.run, each.timeout) for each in found] == [("12", ["a", "b"], 5), ("b", "c", 120)]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "not a list of tasks"),
        ("id: a", "not a list of tasks"),
        ("- {id: a, run: x}\n- {id: b}", "line 2: `run` is missing"),
        ("- {id: a, run: x, verfy: y}", "`verfy` is not a known key"),
        ("- {id: a, run: x, timeout: soon}", "`timeout` must be a duration"),
        ("- {id: a, run: x}\n- {id: a, run: y}", "2 tasks called a"),
        ("- {id: ../a, run: x}", "not a valid environment ID"),
    ],
)
def test_a_bad_file_of_tasks_is_refused(tmp_path, text, message):
    (tmp_path / "t.yml").write_text(text)
    with pytest.raises(OrchError, match=message):
        read_file(tmp_path / "t.yml", {})
