"""What a task is judged by, what counts as a secret, and how a file of tasks is read. None of it needs an engine."""

import pytest
from support.trees import Tree, git

from orchestrator.agents import agent, leaks
from orchestrator.agents.assignment import criteria_of, read_file
from orchestrator.agents.hidden import Hidden
from orchestrator.agents.rules import Rules
from orchestrator.core.errors import OrchError
from orchestrator.core.masking import Masker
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
    return Rules.read(Worktree.at(repository.path), criteria_of({"verify": verify, **fields}), Hidden({}))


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


def test_what_runs_the_tests_cannot_be_shadowed_and_for_protected_tests_not_be_set_otherwise(repository):
    repository.write("tests/test_a.py", "")
    repository.write("pyproject.toml", "[project]\nname = 'a'\n")
    repository.write("package.json", '{"scripts": {"check": "mocha"}}')
    repository.commit()
    other = repository.branch("other")
    shadows = ["GNUmakefile", "lib/sitecustomize.py", "pytest/__init__.py", "unittest.py"]
    for name in (*shadows, "conftest.py", "notes/json.py", "feature.py"):
        other.write(name, "")
    other.write("pyproject.toml", "[project]\nname = 'b'\n")
    other.write("package.json", '{"scripts": {"check": "mocha", "build": "vite"}}')

    def broken(**fields):
        other.write("stamp", str(fields))
        other.commit()
        changed = git(other.path, "diff", "--name-only", "main").split()
        rules = rules_of(repository, "python -m pytest && make lint && npm run check", **fields)
        return sorted(set(rules.broken_by(changed, Worktree.at(other.path))) - set(shadows)), rules

    found, rules = broken()
    assert (found, rules.broken_by(shadows, Worktree.at(other.path))) == ([], shadows)
    assert broken(protect=["tests"])[0] == ["conftest.py"]
    other.write("pyproject.toml", "[tool.pytest.ini_options]\naddopts = '-k nothing'\n")
    other.write("package.json", '{"scripts": {"check": "true"}}')
    assert broken(protect=["tests"], mayEdit=["conftest.py"])[0] == ["package.json", "pyproject.toml"]


def test_an_allowed_contract_is_tried_with_the_bases_checks_and_with_its_own(repository):
    rules = rules_of(repository, mayEdit=["orch.yml"])
    other = repository.branch("other")
    other.contract(services={"cache": {"image": "redis:8"}}, verify=[{"name": "easy", "run": "true"}])
    contracts = [each.contract for each in rules.contracts_for(Worktree.at(other.path))]
    assert [list(each.services) for each in contracts] == [["cache"], ["cache"]]
    assert [each.verify[-1].name for each in contracts] == [rules.loaded.contract.verify[-1].name, "easy"]
    assert rules_of(repository).contracts_for(Worktree.at(other.path)) == [rules.loaded]


def test_hidden_tests_keep_their_place_and_are_written_through_no_link(repository, tmp_path):
    origin = Worktree.at(repository.path)
    other = repository.branch("other")
    repository.write("ci/hidden/test_a.py", "inside")
    (tmp_path / "specs").mkdir()
    (tmp_path / "specs/test_b.py").write_text("outside")
    hidden = Hidden.read([str(repository.path / "ci/hidden"), str(tmp_path / "specs")], origin)
    assert list(hidden.files) == ["ci/hidden/test_a.py", "specs/test_b.py"]
    (other.path / "specs").symlink_to(tmp_path)
    with pytest.raises(OrchError, match="where the hidden tests go"):
        hidden.put_in(Worktree.at(other.path))
    assert not (tmp_path / "test_b.py").exists()
    with pytest.raises(OrchError, match="in the agent's worktree too"):
        Hidden.read([str(repository.path / "ci/run.sh")], origin).refuse_if_seen(Worktree.at(other.path))
    with pytest.raises(OrchError, match="no file or folder"):
        Hidden.read([str(tmp_path / "missing")], origin)


def test_a_secret_is_found_in_any_new_commit_unless_the_base_has_it(repository):
    mask = Masker(["key/0123456789", "old-0123456789", "Ab3x", "said-0123456789"])
    repository.write("known.txt", "old-0123456789")
    repository.commit()
    base = git(repository.path, "rev-parse", "HEAD")
    repository.write("url of it.txt", "?key=key%2F0123456789")
    repository.write("harmless.txt", "old-0123456789 sha512-QQAb3xQQ")
    repository.commit()
    (repository.path / "url of it.txt").unlink()
    repository.commit("Use said-0123456789")
    head = git(repository.path, "rev-parse", "HEAD")
    assert leaks.find(repository.path, base, head, mask) == [f"the commit or tree {head[:12]}", "url of it.txt"]
    assert leaks.find(repository.path, head, head, mask) == []


def test_the_agent_gets_no_way_to_the_developers_database_cache_or_broker(monkeypatch):
    gone = {"REDIS_HOST": "a", "CELERY_BROKER_URL": "b", "JOBS": "amqps://c", "STORE": "mongodb+srv://d", "PGHOST": "e"}
    kept = {"XDG_CACHE_HOME": "/f", "ANTHROPIC_BASE_URL": "https://g.invalid", "REDISTRIBUTE": "h"}
    for name, value in (gone | kept | {"REDIS_URL": "redis://mine"}).items():
        monkeypatch.setenv(name, value)
    given = agent.environment({"REDIS_URL": "redis://own"})
    assert {name: given.get(name) for name in gone | kept} == dict.fromkeys(gone) | kept
    assert given["REDIS_URL"] == "redis://own"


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
        ("- {id: a, run: x, after: b}", "waits for b, which is not in"),
        ("- {id: a, run: x, after: b}\n- {id: b, run: x, after: a}", "wait for each other"),
        ("- {id: a, run: x, after: b, base: main}", "both `after` and `base`"),
        ("- {id: a, run: x, attempts: 0}", "`attempts` must"),
        ("- {id: ../a, run: x}", "not a valid environment ID"),
    ],
)
def test_a_bad_file_of_tasks_is_refused(tmp_path, text, message):
    (tmp_path / "t.yml").write_text(text)
    with pytest.raises(OrchError, match=message):
        read_file(tmp_path / "t.yml", {})
