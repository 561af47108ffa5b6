import os
import subprocess

import pytest
from support.site import check, target

from orchestrator.checks.runner import Checker
from orchestrator.core.output import TIMED_OUT, Output


@pytest.fixture
def run(tmp_path):
    def execute(service, arguments, variables, timeout):
        environment = {"PATH": os.environ["PATH"], "SERVICE": service, **variables}
        try:
            done = subprocess.run(arguments, cwd=tmp_path, env=environment, timeout=timeout, stdout=subprocess.PIPE)
        except subprocess.TimeoutExpired:
            return Output(TIMED_OUT, timed_out=True)
        return Output(done.returncode, done.stdout.decode())

    with Checker(target(tmp_path, execute=execute, variables={"PORT": "8000", "KEY": "secret"})) as checker:
        yield lambda text: checker.run(check(text))


def test_the_exit_code_and_output_decide(run):
    assert run("run: echo ${SERVICE} ${PORT}\nservice: db\nexpect: {text: db 8000}").passed
    assert run("run: exit 3\nexpect: {exit: 3}").passed
    assert run("run: echo one; echo two; exit 3").summary == "exited with 3; expected 0: two"
    assert not run("run: echo Error\nexpect: {absent: Error}").passed
    assert run("run: [sleep, 9]\ntimeout: 50ms").summary == "timed out after 0.05s"


def test_a_command_gets_only_the_variables_that_it_names(run):
    assert run("run: env\nexpect: {absent: secret}").passed


@pytest.mark.parametrize(
    "command", ['printf %s "${it}"', 'printf %s "$it"', "[printf, '%s', '${it}']", """[sh, -ec, 'printf %s "${it}"']"""]
)
def test_a_captured_value_stays_text(run, tmp_path, command):
    (tmp_path / "value").write_text('"; touch made; echo "$(touch made)')
    assert run("run: cat value\ncapture: {it: {regex: .+}}").passed
    outcome = run(f"run: {command}\nexpect: {{text: '${{it}}'}}")
    assert outcome.passed
    assert "touch" not in outcome.evidence
    assert not (tmp_path / "made").exists()


def test_a_failure_inside_a_pipeline_fails_the_check(run):
    assert run("run: sh -c 'exit 3' | cat").summary == "exited with 3; expected 0"


def test_a_secret_is_masked_before_the_summary_and_evidence_are_cut(tmp_path):
    secret = "canary" + "7" * 60
    output = Output(1, f"{'x' * 9980}{secret}{'x' * 20000}\n{'x' * 100}{secret}")
    with Checker(target(tmp_path, execute=lambda *_: output, mask=lambda text: text.replace(secret, "*"))) as checker:
        outcome = checker.run(check("run: tell"))
    assert outcome.summary.endswith("x*")
    assert "canary" not in outcome.evidence
