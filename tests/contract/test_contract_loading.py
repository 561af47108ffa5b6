import subprocess
import sys

import jsonschema
import pytest
import yaml
from hypothesis import given, settings
from hypothesis import strategies as st

from orchestrator.contract.loader import load, parse
from orchestrator.contract.locate import protected_branches
from orchestrator.contract.schema import contract_schema
from orchestrator.core.errors import OrchError

SMALL = "version: 1\napp: {image: python}\nverify: [{name: home, http: /}]\n"
FULL = f"""\
version: 1
name: 2024
environmentId: derive-from-worktree
phases: [inspect, install, prepare-fixture, start, verify-user-path]
resources: {{port: task-scoped, logs: task-scoped}}
cleanup: {{printResolvedTargets: true, requireEnvironmentId: yes}}
protectedBranches: release/*
x-shared: &shared {{image: python, mem_limit: 1.5g, port: 1}}
app:
  <<: *shared
  port: "8000"
  x-note: Café
  reload: yes
  command: [serve, 8000, true]
  env_file: .env.example
  environment: {{COUNTRY: no, VERSION: 3.10, x-kept: 1, PGHOST: ~}}
  depends_on: [db, mail_box]
services:
  mail_box: {{build: ./mail/, ports: ["8025:8025"], volumes: ["./data:/data:ro"], cpus: 0.5}}
requires: [{{run: python --version, expect: {{text: 3.10}}}}]
downloads: [{{url: "https://example.test/a.csv", sha256: {"A0" * 32}, as: a.csv}}]
install:
  run: |
    one
    two
  inputs: [./a/../uv.lock, src/]
  timeout: 1m30s
verify:
  - {{name: count, sql: select 1, expect: {{value: 1, min: 0.5}}, timeout: 5}}
  - {{name: mail, service: mail_box, http: /, expect: {{status: [200, "201"], text: [404, no]}}}}
  - {{name: api, http: {{path: /api, json: {{a: 1}}}}, capture: {{id: {{json: 0}}}}}}
  - {{name: 4, browser: [{{fill: {{Code: 007}}}}, {{see: 2024}}]}}
"""


def read(text, root):
    return parse(text if isinstance(text, bytes) else text.encode(), root)


def refusal(text, root):
    with pytest.raises(OrchError) as raised:
        read(text, root)
    assert raised.value.code == "invalid-contract"
    return f"{raised.value.message} {raised.value.repair}"


def test_a_full_contract_means_what_it_says(tmp_path):
    (tmp_path / "initializer-contract.yml").write_text(FULL, encoding="utf-8")
    loaded = load(tmp_path)
    contract, app = loaded.contract, loaded.contract.app
    assert loaded.path == tmp_path / "initializer-contract.yml"
    assert (app.image, app.port, app.mem_limit, app.reload) == ("python", 8000, 1536 * 1024**2, True)
    assert app.command == ["serve", "8000", "true"]
    assert app.environment == {"COUNTRY": "no", "VERSION": "3.10", "x-kept": "1", "PGHOST": None}
    assert (contract.install.inputs, contract.install.timeout) == (["uv.lock", "src"], 90)
    assert contract.downloads[0].sha256 == "a0" * 32
    assert [check.kind for check in contract.verify] == ["sql", "http", "http", "browser"]
    assert contract.database.image == "postgres:17"
    assert protected_branches(tmp_path) == contract.protected_branches == ["release/*"]


@pytest.mark.parametrize("written", ["no", "On", "3.10", "010", "0x1F", "1e3", "1_000", "12:30", "2024-01-02", "NULL"])
def test_a_scalar_keeps_its_text(tmp_path, written):
    name = read(f"{SMALL}name: {written}", tmp_path).contract.name
    assert (type(name), name) == (str, written)


def test_the_digest_follows_the_meaning_and_not_the_saving(tmp_path):
    digest = read(FULL, tmp_path).digest
    saved = [FULL.replace("\n", "\r\n").encode("utf-8-sig"), FULL.encode("utf-16"), f"# A comment\n---\n{FULL}---\n"]
    assert {read(text, tmp_path).digest for text in saved} == {digest}
    assert read(FULL.replace("{a: 1}", '{a: "1"}'), tmp_path).digest != digest


@pytest.mark.parametrize(
    ("added", "said"),
    [
        ("instal: {run: x}", "`instal` is not a known key. Did you mean `install`?"),
        ("services: {a: {passenv: []}}", "Did you mean `passEnv`?"),
        ("app: {image: other}", "`app` is already set on line 2"),
        ("\tname: x", "tab"),
        ("name:\u00a0x\nseed: {run: x}", "no-break space"),
        ("--- {name: x}", "second document"),
        ("name: !!python/name:os.name", "tags"),
        ("seed: {run: ! true}", "tags"),
        ("name: &loop [*loop]", "no anchor"),
        ("name: {a: ${B}}", "put quotes round a value that has ${NAME}"),
        ('name: "a\\0"', "NUL"),
        ("name: [a]", "`name` must be text"),
        ("services:", "`services` has no value"),
        ("seed: {}", "`seed.run` is missing"),
        ("seed: {run: ''}", "empty command"),
        ("seed: {run: x, timeout: soon}", "must be a duration"),
        ("seed: {run: x, timeout: 0}", "more than zero"),
        ("seed: {run: x, network: maybe}", "`true` or `false`"),
        ("seed: {run: x, inputs: [a/../../b]}", "`seed.inputs[0]` must be a path inside the worktree"),
        ("seed: {run: x, inputs: [/etc]}", "inside the worktree"),
        ("database: {shm_size: lots}", "must be a size"),
        ("environmentId: mine", "would collide"),
        ("phases: [start]", "each phase needs those before it"),
        ("resources: {database: shared}", "`resources.database` can only be `task-scoped`"),
        ("cleanup: {requireEnvironmentId: false}", "can only be `true`"),
        ("services: {db: {image: x}}", "keeps for itself"),
        ("services: {a b: {image: x}}", "must be a host name"),
        ("services: {a-b: {}, a_b: {}}", "<SERVICE>_URL"),
        ("services: {a: {depends_on: [ap]}}", "Did you mean `app`?"),
        ("services: {a: {depends_on: [b]}, b: {depends_on: [a]}}", "a -> b -> a"),
        ("downloads: [{url: 'file:///a', sha256: a, as: a}]", "`http` or `https`"),
        ("downloads: [{url: 'http://a.test', sha256: a, as: a}]", "64 hexadecimal digits"),
        (f"downloads: [{{url: 'http://a.test', sha256: {'0' * 64}, as: ../a}}]", "no folder"),
        ("compose: {ap: web}", "Did you mean `app`?"),
        pytest.param("x-deep: " + "[" * 100_000, "nest", id="deep"),
    ],
)
def test_a_mistake_is_named_with_its_line(tmp_path, added, said):
    message = refusal(f"{SMALL}{added}\n", tmp_path)
    assert message.startswith("orch.yml, line 4: ")
    assert said in message


@pytest.mark.parametrize(
    ("check", "said"),
    [
        ("{name: a}", "exactly one of sql, http, run, browser; it has none"),
        ("{name: a, sql: x, run: y}", "it has sql and run"),
        ("{name: First, run: x}", "earlier check"),
        ("{name: isolation, run: x}", "built-in"),
        ("{name: ../a, run: x}", "letters, digits"),
        ("{name: a, run: x, service: ap}", "names no service"),
        ("{name: a, http: /, service: db}", "no HTTP `port`"),
        ("{name: a, sql: x, expect: {status: 200}}", "does not apply to `sql` checks"),
        ("{name: a, sql: x, expect: {rows: }}", "has no value"),
        ("{name: a, http: /, expect: {text: ''}}", "every text contains that"),
        ("{name: a, http: /, expect: {status: 20}}", "HTTP status"),
        ("{name: a, http: 'http://example.test/'}", "starts with `/`"),
        ("{name: a, http: {form: {a: b}, json: {}}}", "only one of"),
        ("{name: a, http: {json: 1e999}}", "too large"),
        ("{name: a, http: /, capture: {id: {regex: '('}}}", "not a regular expression"),
        ("{name: a, run: x, capture: {id: {cookie: sid}}}", "does not apply to `run` checks"),
        ("{name: a, browser: []}", "cannot be empty"),
        ("{name: a, browser: [{goto: /, see: x}]}", "it has goto and see"),
        ("{name: a, browser: [{screenshot: ../a}]}", "no folder"),
    ],
)
def test_a_mistake_in_a_check_is_named_with_its_line(tmp_path, check, said):
    message = refusal(f"version: 1\napp: {{image: a}}\nverify:\n- {{name: first, run: x}}\n- {check}\n", tmp_path)
    assert message.startswith("orch.yml, line 5: `verify[1]")
    assert said in message


BOMB = "x-0: &a0 [x, x]\n" + "".join(f"x-{n + 1}: &a{n + 1} [*a{n}, *a{n}, *a{n}, *a{n}]\n" for n in range(40))
CHAIN = "x-0: &a0 [x]\n" + "".join(f"x-{n + 1}: &a{n + 1} [*a{n}]\n" for n in range(2000))
WHOLE_FILES = {
    "is empty": "# Nothing yet\n",
    "must be a mapping": "- a\n",
    "line 1: `version` can only be `1`": SMALL.replace("1", "2"),
    "line 2: `app` needs an `image` or a `build`": SMALL.replace("image: python", "port: 80"),
    "line 4: this is not UTF-8": f"{SMALL}name: Café au lait".encode("latin-1"),
    "is over 1 MB": SMALL + "#" * 1024**2,
    "expands to over": SMALL + BOMB,
    "values or 1 MB": f"{SMALL}x-a: &a {'a' * 600_000}\nx-b: *a",
    "nested over": SMALL + CHAIN,
}


@pytest.mark.parametrize("said", WHOLE_FILES)
def test_a_file_that_is_no_contract_is_refused(tmp_path, said):
    assert said in refusal(WHOLE_FILES[said], tmp_path)


@settings(max_examples=200, derandomize=True, database=None, deadline=None)
@given(st.integers(0, len(FULL)), st.integers(0, 12), st.sampled_from([*'[]{}:,~-*&"\n\t ', "[]", "{}", ": ~", "<<"]))
def test_any_slip_gives_a_contract_or_one_message_with_a_line(tmp_path_factory, start, length, typed):
    try:
        assert read(FULL[:start] + typed + FULL[start + length :], tmp_path_factory.getbasetemp()).contract.verify
    except OrchError as error:
        assert error.code == "invalid-contract"
        assert error.message.startswith("orch.yml, line ")
        assert "\n" not in error.repair


def test_there_must_be_one_contract(tmp_path):
    with pytest.raises(OrchError) as missing:
        load(tmp_path)
    assert (missing.value.code, "orch init" in missing.value.repair) == ("not-found", True)
    assert protected_branches(tmp_path) == []
    (tmp_path / "orch.yml").write_text("protectedBranches: [a")
    assert protected_branches(tmp_path) == []
    (tmp_path / "initializer-contract.yml").write_text(SMALL)
    with pytest.raises(OrchError, match="has both"):
        load(tmp_path)


def test_the_guards_read_loads_no_library(tmp_path):
    (tmp_path / "orch.yml").write_text(SMALL)
    script = (
        "import pathlib, sys; from orchestrator.contract.locate import protected_branches;"
        "print(protected_branches(pathlib.Path()), sorted({'yaml', 'pydantic'} & sys.modules.keys()))"
    )
    assert subprocess.check_output([sys.executable, "-c", script], cwd=tmp_path, text=True) == "[] []\n"


@pytest.mark.parametrize(
    ("text", "valid"),
    [
        (SMALL, True),
        (FULL, True),
        (SMALL.replace("app: {image: python}", "compose: {app: web}"), True),
        (SMALL.replace("app: {image: python}", ""), False),
        (SMALL.replace("image", "imaeg"), False),
        (SMALL.replace("http: /", "http: [a]"), False),
        (SMALL + "resources: {port: shared}", False),
    ],
    ids=range(7),
)
def test_the_schema_agrees_with_the_loader(text, valid):
    assert jsonschema.Draft202012Validator(contract_schema()).is_valid(yaml.safe_load(text)) == valid


def test_the_schema_is_a_schema():
    assert jsonschema.Draft202012Validator(jsonschema.Draft202012Validator.META_SCHEMA).is_valid(contract_schema())
