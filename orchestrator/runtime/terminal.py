"""Hands the user's terminal over to a command in a container."""

import os
import signal
import termios
import threading
import tty
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress


@contextmanager
def handed_over(terminal: int, resize: Callable[[os.terminal_size], None]) -> Iterator[None]:
    """Every key goes to the command, Ctrl-C too, and `resize` hears the window's size now and when it changes."""

    def report(*_: object) -> None:
        resize(os.get_terminal_size(terminal))

    def restore() -> None:
        with suppress(termios.error):  # It may have hung up.
            termios.tcsetattr(terminal, termios.TCSADRAIN, modes)

    modes = termios.tcgetattr(terminal)
    with ExitStack() as undo:
        undo.callback(restore)
        tty.setraw(terminal, termios.TCSADRAIN)  # The default would discard what was typed ahead.
        if threading.current_thread() is threading.main_thread():
            undo.callback(signal.signal, signal.SIGWINCH, signal.signal(signal.SIGWINCH, report) or signal.SIG_DFL)
        report()
        yield
