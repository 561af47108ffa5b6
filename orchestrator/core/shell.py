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


def argv(command: str | Sequence[str]) -> list[str]:
    """A string runs under `sh -c`; a list runs as it is."""
    return ["sh", "-c", command] if isinstance(command, str) else list(command)


def with_pipefail(arguments: Sequence[str]) -> list[str]:
    """Makes a pipeline under `sh -c` fail when any part of it does, if the image has a shell that can tell."""
    match arguments:
        case ["sh", "-c", script, *rest] if not rest and "|" in script.replace("||", ""):
            return [*argv(_WITH_PIPEFAIL), "sh", _allow_early_readers(script)]
    return list(arguments)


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
