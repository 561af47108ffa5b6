from types import SimpleNamespace

import pytest

from orchestrator.git.source import Selection
from orchestrator.plan import lockfiles

APP = SimpleNamespace(workdir="/srv", in_worktree=lambda path: path.removeprefix("/srv/"))
PIP = "cd api && pip install --no-cache-dir -r dev.txt"
LISTS = {"api/dev.txt": "-r base.txt\npytest==8.0\n", "api/base.txt": "Django==5.2 \\\n  --hash=sha256:aa  # web\n"}
UV = "pip install --quiet uv && uv export --frozen -o /tmp/pins.txt && uv pip install --system -r /tmp/pins.txt"
PROJECT = {
    "pyproject.toml": '[project]\nname = "app"\ndependencies = ["one"]\n[tool.uv]\npackage = false\n',
    "uv.lock": """version = 1
[[package]]
name = "app"
version = "0.1"
dependencies = [{ name = "one" }]
[package.metadata]
requires-dist = [{ name = "one" }]
[[package]]
name = "one"
version = "1.0"
wheels = [{ hash = "sha256:aa" }]
""",
}


def read(command, files):
    inputs = Selection.of(dict(files))
    return lockfiles.read([command], APP, inputs, lambda name: files[name].encode())


def only_adds(command, files, *edits):
    changed = dict(files)
    for name, old, new in edits:
        assert old in changed[name]
        changed[name] = changed[name].replace(old, new)
    before, after = read(command, files), read(command, changed)
    return after is not None and before.rest == after.rest and before.entries <= after.entries


@pytest.mark.parametrize(
    ("old", "new", "expected"),
    [
        ("Django", "six[a]==1.0 ; os_name == 'posix'\nDjango", True),
        ("Django", "\ufeff# A note\r\nDjango", True),
        ("\n", "\r\n", True),
        ("5.2", "5.3", False),
        ("sha256:aa", "sha256:bb", False),
        ("Django", "Django[argon2]", False),
        ("Django", "Flask", False),
        ("Django", "six>=1\nDjango", False),
        ("Django", "six==1.*\nDjango", False),
        ("Django", "-e .\nDjango", False),
        ("Django", "--index-url https://other.test\nDjango", False),
    ],
)
def test_a_requirements_file_only_grows_by_pins(old, new, expected):
    assert only_adds(PIP, LISTS, ("api/base.txt", old, new)) == expected


def test_a_list_that_is_not_installed_pins_nothing():
    locked = read(PIP, LISTS | {"api/prod.txt": "gunicorn==23\n"})
    assert locked.covers(["django-5.2.0.dist-info", "pytest-8.0.dist-info", "uv-0.9.dist-info"])
    assert not locked.covers(["gunicorn-23.dist-info"])
    assert not locked.covers(["django-5.1.dist-info"])


@pytest.mark.parametrize(
    "command",
    [
        "pip install -U -r api/dev.txt",
        f"{PIP} && make",
        f"{PIP}; make",
        f"{PIP}\nmake",
        f"{PIP} gunicorn",
        f"{PIP} >> log",
    ],
)
def test_a_command_that_does_more_is_never_run_on_an_earlier_install(command):
    assert read(command, LISTS) is None


def test_a_uv_lockfile_only_grows_by_packages_and_dependencies():
    package = ("uv.lock", "version = 1\n", 'version = 1\n[[package]]\nname = "two"\nversion = "2.0"\n')
    edge = ("uv.lock", '[{ name = "one" }]', '[{ name = "one" }, { name = "two" }]')
    assert only_adds(UV, PROJECT, package, edge, ("pyproject.toml", '["one"]', '["one", "two"]'))
    assert not only_adds(UV, PROJECT, ("uv.lock", '"1.0"', '"1.1"'))
    assert not only_adds(UV, PROJECT, ("uv.lock", "\ndependencies = [", "\noptional-dependencies.more = ["))
    assert not only_adds(
        UV, PROJECT, ("uv.lock", '{ name = "one" }', """{ name = "one", marker = "os_name == 'nt'" }""")
    )
    assert not only_adds(UV, PROJECT, ("pyproject.toml", "package = false", "package = false\ndefault-groups = []"))
    assert not only_adds(UV, PROJECT, ("uv.lock", "version = 1\n", "<<<<<<< HEAD\n"))
