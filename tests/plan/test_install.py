from types import SimpleNamespace

import pytest

from orchestrator.contract.steps import Install
from orchestrator.git.source import Selection
from orchestrator.plan.install import MOST_LISTS, InstallPlan
from orchestrator.plan.scope import Scope

VARIABLES = {"LOG_LEVEL": "debug", "PORT_RANGE": "1", "PIP_INDEX_URL": "https://index.test", "NODE_ENV": "test"}
OF_TOOLS = {"PIP_INDEX_URL", "NODE_ENV"}


def given(run, files, *, listed=True):
    """The names of the variables that the install gets."""
    spec = SimpleNamespace(build=None, env_file=[], pass_env=[], environment=VARIABLES)
    app = SimpleNamespace(spec=spec, ports=[], runs_as_host_user=False, is_code=False)
    source = SimpleNamespace(read=lambda name: files[name].encode())
    plan = SimpleNamespace(app=app, source=source, cached=Scope({}, {}, {}, None, {}, {}))
    step = Install(run=run, inputs=["lists"] if listed else None)
    return set(InstallPlan(plan, step, Selection.of(files)).scope.variables(app))


@pytest.mark.parametrize(
    ("run", "files", "more"),
    [
        ("npm ci", {"package-lock.json": '{"log_level": "SUPPORT_RANGES"}'}, set()),
        ("LOG_LEVEL=$LOG_LEVEL npm ci", {}, {"LOG_LEVEL"}),
        ("npm ci", {".npmrc": "loglevel=${LOG_LEVEL}"}, {"LOG_LEVEL"}),
        ("python prepare.py", {"prepare.py": "class Settings:\n    port_range: int"}, {"PORT_RANGE"}),
    ],
)
def test_it_gets_the_variables_of_tools_and_those_that_it_names(run, files, more):
    assert given(run, files) == OF_TOOLS | more


def test_one_that_may_run_the_app_gets_them_all():
    assert given("make", {}, listed=False) == set(VARIABLES)
    assert given("make", {f"{number}.rb": "" for number in range(MOST_LISTS + 1)}) == set(VARIABLES)
    assert given("pip install -r requirements.txt", {}, listed=False) == OF_TOOLS
