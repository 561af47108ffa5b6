"""`run` checks."""

import re
from pathlib import PurePosixPath

from orchestrator.checks.attempt import Attempt, Failed
from orchestrator.checks.matching import expect_text, extract
from orchestrator.contract.values import Command
from orchestrator.core.shell import argv, with_pipefail
from orchestrator.core.templates import REFERENCE

_SHELLS = ("sh", "ash", "bash", "dash", "zsh")


def run(command: Command, attempt: Attempt) -> str:
    written = argv(command)
    attempt.note(f"$ {command if isinstance(command, str) else ' '.join(command)}")
    named = {name for word in written for name in REFERENCE.findall(word)} | attempt.session.captured.keys()
    variables = {name: value for name, value in attempt.variables.items() if name in named}
    # A script reads values from its environment: pasted in, they would be run as shell code.
    arguments = [
        word.replace("$$", "$") if _is_script(written, index) else attempt.expand(word)
        for index, word in enumerate(written)
    ]
    if any("\0" in value for value in variables.values()):
        raise Failed("a captured value has a NUL character, which a command cannot be given")
    output = attempt.target.execute(attempt.check.service, with_pipefail(arguments), variables, attempt.remaining())
    attempt.note(output.text)
    if output.timed_out:
        raise TimeoutError
    seen = f"exited with {output.exit_code}"
    attempt.note(seen)
    with attempt.capturing(lambda source: extract(source, output.text)):
        if output.exit_code != attempt.check.expect.exit:
            last = attempt.brief(attempt.hide(output.text).strip().rpartition("\n")[2])
            raise Failed(f"{seen}; expected {attempt.check.expect.exit}" + (f": {last}" if last else ""))
        expect_text(attempt, seen, output.text.__contains__)
    return seen


def _is_script(words: list[str], index: int) -> bool:
    in_shell = any(PurePosixPath(word).name in _SHELLS for word in words[:index])
    return in_shell and bool(re.fullmatch(r"-[a-z]*c[a-z]*", words[index - 1]))
