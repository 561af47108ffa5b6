"""The command line. It parses, calls the library, and draws what comes back."""

import gc
import signal
import sys
from importlib import import_module
from typing import NoReturn

import click

from orchestrator.version import __version__

COMMANDS = {
    "Life cycle": {"lifecycle": ["up", "health", "repair", "restart", "stop", "down", "new", "ls"]},
    "Daily use": {"daily": ["exec", "shell", "attach", "run", "psql", "env", "logs", "open", "screenshot", "cp"]},
    "Data": {"data": ["migrate", "seed", "reset", "checkpoint", "restore", "import", "export"]},
    "Coding agents": {
        "agents": ["guard", "task", "tasks", "judge", "mcp"],
        "hooks": ["hooks"],
        "report": ["report"],
        "board": ["ui"],
    },
    "Set-up and upkeep": {"setup": ["init", "images", "schema", "completion"], "upkeep": ["gc", "doctor", "drill"]},
}
"""By heading, the commands in each module. A module is loaded only when one of them is called."""


class _Orch(click.Group):
    def list_commands(self, ctx: click.Context) -> list[str]:
        return [name for modules in COMMANDS.values() for names in modules.values() for name in names]

    def get_command(self, ctx: click.Context, cmd_name: str) -> click.Command | None:
        for module, names in (pair for modules in COMMANDS.values() for pair in modules.items()):
            if cmd_name in names:
                found = vars(import_module(f"{__name__}.{module}")).values()
                return next(each for each in found if isinstance(each, click.Command) and each.name == cmd_name)
        return None

    def format_commands(self, ctx: click.Context, formatter: click.HelpFormatter) -> None:
        for heading, modules in COMMANDS.items():
            commands = [self.get_command(ctx, name) for names in modules.values() for name in names]
            with formatter.section(heading):
                formatter.write_dl([(f"{each.name:10}", each.get_short_help_str(80)) for each in commands if each])


@click.group(cls=_Orch, name="orch", context_settings={"help_option_names": ["-h", "--help"], "max_content_width": 110})
@click.version_option(__version__, prog_name="orch")
def orch() -> None:
    """Give each git worktree its own network, Postgres and app, and prove that a user can work there."""


def main() -> NoReturn:
    """The one place where errors become messages and exit codes."""
    gc.set_threshold(500_000)  # More objects than the imports make, which leave little garbage.
    sys.setswitchinterval(0.0001)  # A thread that imports must not hold up those that drive the engine.
    for signum in (signal.SIGTERM, signal.SIGHUP):
        if signal.getsignal(signum) == signal.SIG_DFL:
            signal.signal(signum, signal.default_int_handler)
    try:
        code = orch.main(prog_name="orch", standalone_mode=False)
    except click.exceptions.NoArgsIsHelpError as error:
        error.show()
        code = 2
    except (Exception, KeyboardInterrupt) as error:
        from orchestrator.cli.failure import report

        code = report(error, sys.argv[1:])
    gc.freeze()  # The process is ending, so nothing needs collecting.
    sys.exit(code if isinstance(code, int) else 0)
