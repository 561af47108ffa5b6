"""A command's text as the arguments that run it."""

import re
from collections.abc import Sequence

# dash has no pipefail before 0.5.13. bash is told to treat braces and `echo` as dash does.
_WITH_PIPEFAIL = """\
(set -o pipefail) 2>/dev/null && exec sh -o pipefail -c "$1"
command -v bash >/dev/null && exec bash +B -O xpg_echo -o pipefail -c "$1" sh
exec sh -c "$1"
"""
_UNLESS_SIGPIPE = " || { set -- $?; [ $1 = 141 ] || exit $1; }"
# Python and Node report a closed pipe as an error of their own, so a writer is first given the chance to finish.
_THEN_DRAIN = " && { timeout 5 head -c 16777216 >/dev/null 2>&1 || :; }"

_TOKEN = re.compile(
    r"""(?P<words>(?: '[^']*' | "(?:[^"\\`$]|\\.|\$(?!\())*" | \\. | \$\{[^}'"]*\} | [<>]& | >\|
                    | (?<=[^\s;&|(])\# | [^|&;()\n'"`\\\#] )+)
    | \|\| | (?P<pipe>\|\s*) | [&;()\n] | \#[^\n]*""",
    re.VERBOSE | re.DOTALL,
)
_OTHER_GRAMMAR = re.compile(r"<<|\(\(|\[\[\s|&>|\|&|\bcase\s")
_OPENERS = re.compile(r"\s*(?:(?:!|\{|if|then|elif|else|while|until|do|time)\s+)*")
_NOT_SIMPLE = re.compile(r"(?:\}|fi|done|for|do|then|\{)(?![\w./-])|\\?\s*$")
_PROGRAM = re.compile(
    r"""(?:\s|\\\n)* (?: \w+= (?:'[^']*' | "[^"\\]*" | [^\s'"\\()])* (?:\s|\\\n)+ )*
    (?P<program>[\w./-]+) (?=[\s;]|$)""",
    re.VERBOSE,
)
_TRAP = re.compile(r"\btrap\s")
_KEYWORDS = ("done", "esac", "exec", "fi", "time")


def argv(command: str | Sequence[str]) -> list[str]:
    """A string runs under `sh -c`; a list runs as it is."""
    return ["sh", "-c", command] if isinstance(command, str) else list(command)


def with_exec(arguments: Sequence[str]) -> list[str]:
    """Has the last command of a script under `sh -c` replace the shell, which would not pass signals on to it."""
    match arguments:
        case ["sh", "-c", script] if start := _last_program(script):
            # Only the shell can tell a program from one of its own commands or functions.
            if_program = f"$(case $(command -v {start['program']}) in (*/*) echo exec;; esac) "
            return argv(script[: start.start("program")] + if_program + script[start.start("program") :])
    return list(arguments)


def with_pipefail(arguments: Sequence[str]) -> list[str]:
    """Makes a pipeline under `sh -c` fail when any part of it does, if the image has a shell that can tell."""
    match arguments:
        case ["sh", "-c", script, *rest] if not rest and "|" in script.replace("||", ""):
            return [*argv(_WITH_PIPEFAIL), "sh", _allow_early_readers(script)]
    return list(arguments)


def _last_program(script: str) -> re.Match[str] | None:
    """The start of the last command, if that is a simple one and the shell has nothing left to do after it."""
    tokens = list(_TOKEN.finditer(script))
    if "".join(token[0] for token in tokens) != script or _OTHER_GRAMMAR.search(script) or _TRAP.search(script):
        return None
    while tokens and (tokens[-1][0].strip() in ("", ";") or tokens[-1][0].startswith("#")):
        tokens.pop()
    start = 0
    depth = 0
    is_piped = False
    for token in tokens:
        depth += {"(": 1, ")": -1}.get(token[0], 0)
        if not depth and not token["words"] and token[0] != ")":
            start = token.end()
            is_piped = bool(token["pipe"])
    found = None if is_piped else _PROGRAM.match(script, start)
    return found if found and found["program"] not in _KEYWORDS else None


def _allow_early_readers(script: str) -> str:
    """Keeps `yes | tool` and `tool | grep -q x` passing. Only simple commands are rewritten, in a script of such."""
    tokens = list(_TOKEN.finditer(script))
    texts = [token[0] for token in tokens]
    if "".join(texts) != script or _OTHER_GRAMMAR.search(script):
        return script
    neighbours = ["", *("|" if token["pipe"] else token[0] for token in tokens), ""]
    for index, token in enumerate(tokens):
        if token["words"]:
            texts[index] = _stage(token[0], before=neighbours[index], after=neighbours[index + 2])
    return "".join(texts)


def _stage(words: str, before: str, after: str) -> str:
    command = _OPENERS.sub("", words, count=1)
    opening = words.removesuffix(command)
    is_whole = before != ")" and after != "(" and not _NOT_SIMPLE.match(command)
    ending = _UNLESS_SIGPIPE if after == "|" else ""
    if before == "|" and not opening:
        ending += _THEN_DRAIN
    return f"{opening}{{ ( {command} ){ending}; }} " if is_whole and ending else words
