"""`python -m benchmarks`: the tables go to standard output, and progress to standard error."""

import json
import shlex
import signal
import sys
import time
from dataclasses import asdict, dataclass, field
from typing import TextIO

import click

from benchmarks import lab, machine, tables
from benchmarks.figures import Row
from benchmarks.projects import FULL, QUICK, Projects
from benchmarks.scenarios import SCENARIOS, USUAL

PROGRAM = "python -m benchmarks"


@dataclass
class Results:
    setting: dict[str, str] = field(default_factory=dict)
    rows: list[Row] = field(default_factory=list)
    errors: dict[str, str] = field(default_factory=dict)

    def markdown(self) -> str:
        facts = [f"- {name}: {value}" for name, value in self.setting.items()]
        facts += [f"- **The scenario `{name}` did not finish.**" for name in self.errors]
        return "\n".join([*facts, "", tables.markdown(self.rows)])

    def json(self) -> str:
        rows = [asdict(row) | {"ratio": row.ratio, "met": row.is_met} for row in self.rows]
        return json.dumps(asdict(self) | {"rows": rows}, indent=2)


@click.command(epilog=f"Scenarios: {', '.join(SCENARIOS)}. The default is all but the last three.")
@click.argument("names", nargs=-1, type=click.Choice(list(SCENARIOS)), metavar="[SCENARIO]...")
@click.option("--rounds", type=click.IntRange(1), help="Rounds of each scenario, in place of its own number.")
@click.option("--quick", is_flag=True, help="The smallest sizes and one round: shows only that the scenarios work.")
@click.option("--json", "file", type=click.File("w", lazy=False), help="Also save every sample here.")
def main(names: tuple[str, ...], rounds: int | None, quick: bool, file: TextIO | None) -> None:
    """Time orch against Compose, testcontainers and bare Engine calls."""
    for sign in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(sign, signal.default_int_handler)
    results = Results()
    with lab.opened() as place, lab.swept(place):
        projects = Projects(place, QUICK if quick else FULL)
        results.setting = {"Command": f"`{shlex.join([*PROGRAM.split(), *sys.argv[1:]])}`"} | machine.describe()
        try:
            for name in names or USUAL:
                _run(name, projects, rounds or (1 if quick else SCENARIOS[name].rounds), results)
        finally:
            click.echo(results.markdown())
            if file:
                file.write(results.json())
    sys.exit(1 if results.errors else 0)


def _run(name: str, projects: Projects, rounds: int, results: Results) -> None:
    """A scenario that fails does not cost the others their figures."""
    click.echo(f"{name}: {rounds} round{'s' * (rounds > 1)}", err=True)
    start, first = time.monotonic(), len(results.rows)
    try:
        results.rows.extend(SCENARIOS[name].run(projects, rounds))
    except KeyboardInterrupt:
        results.errors[name] = "Interrupted."
        raise
    except Exception as error:
        results.errors[name] = f"{type(error).__name__}: {error}"
        click.echo(results.errors[name], err=True)
    projects.lab.remove_environments()
    click.echo(f"{tables.markdown(results.rows[first:])}\n{name} took {time.monotonic() - start:.0f} s\n", err=True)


if __name__ == "__main__":
    main(prog_name=PROGRAM)
