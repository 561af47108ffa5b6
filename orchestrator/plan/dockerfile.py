"""Reads from a Dockerfile which images it builds on, which files it takes, and which builder it needs."""

import json
import posixpath
import re
import shlex
from collections.abc import Iterator, Mapping
from contextlib import suppress
from dataclasses import dataclass, field, replace
from itertools import pairwise, takewhile

DIRECTIVE = re.compile(r"\s*#\s*(syntax|escape|check)\s*=\s*(.*?)\s*", re.IGNORECASE)
STANDARD_SYNTAX = re.compile(r"(docker\.io/)?docker/dockerfile(-upstream)?([:@].*)?")
WORD = re.compile(r"""(?:"(?:\\.|[^"\\])*"|'[^']*'|\\.|\S)+""")
HEREDOC = re.compile(r"""\d*<<(-?)(["']?)([^<"']+)\2""")
SOURCE_FLAG = re.compile(r"""(--from=|--mount=(?:.*,)?from=)["']?([^,"']+)""")
PIECE = re.compile(r"""'([^']*)'|"|\\(.)|\$(\w+)|\$\{(\w+)(?:(:?[-+?])((?:[^{}]|\{[^{}]*\})*))?\}""")
PLATFORM_ARGUMENT = re.compile(r"\b(BUILD|TARGET)(PLATFORM|OS|ARCH|VARIANT)\b")
BOOKKEEPING = re.compile(r"(?:\s*(?:chown|chmod|chgrp|mkdir|useradd|adduser|groupadd|addgroup)\s[^;&|`(]*(?:&&|;|$))+")
"""A RUN that reads no file's content."""
CLASSIC_FLAGS = {"RUN": (), "COPY": ("--from", "--chown"), "ADD": ("--chown",)}


@dataclass(frozen=True)
class _Instruction:
    keyword: str
    flags: list[str]
    rest: str
    lines: range
    """Where it is written, without the bodies of its here-documents."""

    @property
    def words(self) -> list[str]:
        return WORD.findall(self.rest)

    @property
    def heredocs(self) -> list[re.Match[str]]:
        words = self.words if self.keyword in (*CLASSIC_FLAGS, "ONBUILD") else []
        return list(filter(None, map(HEREDOC.fullmatch, words)))


@dataclass(frozen=True)
class _Reference:
    image: str
    instruction: _Instruction
    flag: int | None = None
    """Which flag names it. None for the image of a FROM."""


@dataclass(frozen=True)
class Copy:
    """Files that a build takes from its context."""

    source: str
    """A path or a glob."""
    destination: str | None
    """Where they are in the image. None if that is not known, or if the build may have made something of them."""


@dataclass
class _Stage:
    workdir: str = ""
    """Empty while it is the base image's."""
    values: dict[str, str] = field(default_factory=dict)
    copies: list[Copy] = field(default_factory=list)

    def consumed(self) -> list[Copy]:
        return [replace(each, destination=None) for each in self.copies]


def copies(text: str, args: Mapping[str, str], target: str | None) -> list[Copy]:
    """What the stage that is built takes from the context, itself or through other stages."""
    stages: dict[str, _Stage] = {}
    preamble = _Stage()
    stage = preamble
    starts = 0
    for instruction in _instructions(_lines(text)):
        if instruction.keyword == "FROM":
            base = _expand("".join(instruction.words[:1]), preamble.values).lower()
            parent = stages.get(base, _Stage(values=preamble.values))
            stage = _Stage(parent.workdir, dict(parent.values), list(parent.copies))
            stages |= dict.fromkeys([str(starts), _stage_name(instruction) or str(starts)], stage)
            starts += 1
        else:
            _follow(instruction, stage, stages, args)
    return stages.get((target or "").lower(), stage).copies


def _follow(instruction: _Instruction, stage: _Stage, stages: Mapping[str, _Stage], args: Mapping[str, str]) -> None:
    others = [_expand(found[2], stage.values) for found in map(SOURCE_FLAG.match, instruction.flags) if found]
    for other in others:
        stage.copies += stages.get(other.lower(), _Stage()).consumed()
    if instruction.keyword in ("ARG", "ENV"):
        stage.values |= _assigned(instruction, stage.values, args)
    elif instruction.keyword == "WORKDIR":
        stage.workdir = _place(instruction.rest.strip(), stage) or ""
    elif instruction.keyword == "RUN":
        if not BOOKKEEPING.fullmatch(instruction.rest):
            stage.copies = stage.consumed()
        stage.copies += [Copy(_source(source), None) for source in _bound(instruction)]
    elif instruction.keyword in ("COPY", "ADD") and not others:
        operands = _operands(instruction)
        stage.copies += [Copy(_source(source), _place(operands[-1], stage)) for source in operands[:-1]]


def _assigned(instruction: _Instruction, values: Mapping[str, str], args: Mapping[str, str]) -> dict[str, str]:
    words = instruction.words
    if instruction.keyword == "ENV" and words and "=" not in words[0]:
        words = [f"{words[0]}={' '.join(words[1:])}"]
    pairs = [word.partition("=") for word in words]
    defaults = {name: _expand(value, values) for name, has_value, value in pairs if has_value}
    return defaults | {name: args[name] for name, _, _ in pairs if name in args and instruction.keyword == "ARG"}


def _operands(instruction: _Instruction) -> list[str]:
    with suppress(ValueError, TypeError):
        return [str(each) for each in json.loads(instruction.rest)]
    return instruction.words


def _bound(instruction: _Instruction) -> Iterator[str]:
    """The parts of the context that a RUN mounts."""
    for flag in instruction.flags:
        name, _, written = flag.partition("=")
        options = dict(each.partition("=")[::2] for each in _expand(written, {}).split(","))
        if name == "--mount" and options.get("type", "bind") == "bind" and "from" not in options:
            yield options.get("source") or options.get("src") or "."


def _source(word: str) -> str:
    """One with a variable in it is taken for the whole context."""
    return "." if "$" in word else posixpath.normpath(_expand(word, {}).lstrip("/"))


def _place(word: str, stage: _Stage) -> str | None:
    is_known = all(name in stage.values for name in re.findall(r"\$\{?(\w+)", word))
    path = posixpath.normpath(posixpath.join(stage.workdir, _expand(word, stage.values)))
    return path if is_known and path.startswith("/") else None


def base_images(text: str, args: Mapping[str, str]) -> list[str]:
    """The images that FROM, `COPY --from` and `RUN --mount` name, each once and in order.

    A name that only the builder can work out, such as one that holds `$TARGETARCH`, is left to it.
    """
    return list(dict.fromkeys(reference.image for reference in _references(_lines(text), args)))


def substitute(text: str, args: Mapping[str, str], images: Mapping[str, str]) -> str:
    """The Dockerfile with each base image replaced as `images` says. Line numbers stay as they are."""
    lines = _lines(text)
    for reference in _references(lines, args):
        image = images.get(reference.image, reference.image)
        if image == reference.image:
            continue
        instruction = reference.instruction
        rest = instruction.rest
        if reference.flag is None:
            rest = " ".join([image, *instruction.words[1:]])
        elif found := SOURCE_FLAG.match(instruction.flags[reference.flag]):
            instruction.flags[reference.flag] = found.string[: found.start(2)] + image + found.string[found.end(2) :]
        # The padding goes first, as a here-document starts on the very next line.
        padding = [""] * (len(instruction.lines) - 1)
        rewritten = " ".join([instruction.keyword, *instruction.flags, rest])
        lines[instruction.lines.start : instruction.lines.stop] = [*padding, rewritten]
    return "\n".join(lines)


def labelled(text: str, target: str | None, labels: Mapping[str, str]) -> str:
    """The Dockerfile with the labels as the last instruction of the stage that is built. No value may span lines.

    Given to the classic builder as an option, each label would be a step of its own, with a container and a commit.
    """
    if not labels:
        return text
    lines = _lines(text)
    stages = [each for each in _instructions(lines) if each.keyword == "FROM"]
    ends = (after.lines.start for stage, after in pairwise(stages) if _stage_name(stage) == (target or "-").lower())
    end = next(ends, len(lines))
    # A backslash at the end of the file would join the two instructions.
    stage = "\n".join(lines[:end]).rstrip().removesuffix(_escape(lines))
    pairs = " ".join(f"{name}={shlex.quote(value)}" for name, value in labels.items())
    return "\n".join([stage, f"LABEL {pairs}", *lines[end:]])


def trusting(text: str, image: str, folder: str, variables: Mapping[str, str]) -> str:
    """The Dockerfile with an image's `folder`, and with `variables` as arguments, in each stage that runs a command.

    They come first in the stage, so that its own ENV overrules them.
    """
    lines = _lines(text)
    arguments = " ".join(f"{name}={value}" for name, value in variables.items())
    starts = set()
    start = 0
    for instruction in _instructions(lines):
        if instruction.keyword == "FROM":
            start = instruction.lines.stop
        elif instruction.keyword == "RUN":
            starts.add(start)
    for start in sorted(starts, reverse=True):
        lines[start:start] = [f"COPY --from={image} {folder} {folder}", f"ARG {arguments}"]
    return "\n".join(lines)


def with_first_stage(text: str, start: str) -> str:
    """The Dockerfile with a FROM line ahead of its own. The stages that it names by number keep their meaning."""
    lines = _lines(re.sub(r"(?<=[-,=]from=)\d+(?![\w.:/-])", lambda number: str(int(number[0]) + 1), text))
    first = next(each for each in _instructions(lines) if each.keyword == "FROM")
    lines.insert(first.lines.start, start)
    return "\n".join(lines)


def with_plain_folders(text: str) -> str:
    """The Dockerfile with `./` where it copies to `.`. Only BuildKit takes `COPY package*.json .` as it is."""
    lines = _lines(text)
    for instruction in _instructions(lines):
        last = instruction.lines.stop - 1
        if instruction.keyword in ("COPY", "ADD"):
            lines[last] = re.sub(r"""(?:(?<=\s)|^)\.(?=\s*$)|(?<=")\.(?="\s*\]\s*$)""", "./", lines[last])
    return "\n".join(lines)


def side_stages(text: str, target: str | None) -> list[str]:
    """The named stages that are only copied from. The classic builder leaves an image of each."""
    stages = [each for each in _instructions(_lines(text)) if each.keyword == "FROM"]
    parents = {word.lower() for stage in stages for word in stage.words[:1]}
    names = [_stage_name(stage) for stage in stages[:-1]]
    return [name for name in names if name and name not in parents and name != (target or "").lower()]


def needs_buildkit(text: str) -> bool:
    """Whether the classic builder would refuse the file, or misread it. The usual `# syntax=` line is harmless."""
    lines = _lines(text)
    syntax = _directives(lines).get("syntax")
    return bool(syntax and not STANDARD_SYNTAX.fullmatch(syntax)) or any(map(_is_modern, _instructions(lines)))


def _is_modern(instruction: _Instruction) -> bool:
    if instruction.keyword in ("FROM", "ARG"):
        written = " ".join([*instruction.flags, instruction.rest])
        return bool(PLATFORM_ARGUMENT.search(written) or re.search(r"\$\{\w+[#%/]", written))
    known = CLASSIC_FLAGS.get(instruction.keyword)
    flags = (flag.partition("=")[0] for flag in instruction.flags)
    return bool(instruction.heredocs) or (known is not None and any(flag not in known for flag in flags))


def _lines(text: str) -> list[str]:
    return re.split(r"\r?\n", text.removeprefix("\ufeff"))


def _directives(lines: list[str]) -> dict[str, str]:
    return {found[1].lower(): found[2] for found in takewhile(bool, map(DIRECTIVE.fullmatch, lines)) if found}


def _escape(lines: list[str]) -> str:
    return _directives(lines).get("escape") or "\\"


def _stage_name(start: _Instruction) -> str:
    return "".join(start.words[2:3]).lower()


def _instructions(lines: list[str]) -> Iterator[_Instruction]:
    escape = _escape(lines)
    numbered = enumerate(lines)
    first = 0
    joined = ""
    for number, line in numbered:
        if not line.strip() or line.lstrip().startswith("#"):
            continue
        first = first if joined else number
        if line.rstrip().endswith(escape):
            joined += line.rstrip().removesuffix(escape)
            continue
        instruction = _parse(joined + line, range(first, number + 1))
        joined = ""
        yield instruction
        for heredoc in instruction.heredocs:
            for _, body in numbered:
                if (body.lstrip("\t") if heredoc[1] else body) == heredoc[3]:
                    break


def _parse(written: str, lines: range) -> _Instruction:
    keyword, *others = WORD.finditer(written)
    flags = list(takewhile(lambda word: word.startswith("--"), (found[0] for found in others)))
    operands = others[len(flags) :]
    return _Instruction(keyword[0].upper(), flags, written[operands[0].start() :] if operands else "", lines)


def _references(lines: list[str], args: Mapping[str, str]) -> list[_Reference]:
    values: dict[str, str] = {}
    stages: list[str] = []
    references = []
    for instruction in _instructions(lines):
        if instruction.keyword == "ARG" and not stages:  # FROM sees only the arguments above the first stage.
            for word in instruction.words:
                values |= _assigned(replace(instruction, rest=word), values, args)
        elif instruction.keyword == "FROM" and instruction.words:
            image = _expand(instruction.words[0], values)
            if image.lower() not in stages:
                references.append(_Reference(image, instruction))
            stages.append(_stage_name(instruction))
        elif instruction.keyword in ("COPY", "RUN"):
            sources = ((index, SOURCE_FLAG.match(flag)) for index, flag in enumerate(instruction.flags))
            references += [_Reference(found[2], instruction, index) for index, found in sources if found]
    return [reference for reference in references if _is_image(reference, stages)]


def _is_image(reference: _Reference, stages: list[str]) -> bool:
    name = reference.image
    is_stage = reference.flag is not None and (name.isdigit() or name.lower() in stages)
    return name not in ("", "scratch") and "$" not in name and not is_stage


def _expand(word: str, values: Mapping[str, str]) -> str:
    """Removes quotes and fills in arguments. What only the builder knows keeps its `$`."""

    def fill(found: re.Match[str]) -> str:
        quoted, escaped, plain, braced, operator, alternative = found.groups("")
        if not (name := plain or braced):
            return quoted or escaped
        if name not in values and PLATFORM_ARGUMENT.fullmatch(name):
            return found[0]
        is_set = bool(values.get(name)) if operator.startswith(":") else name in values
        if operator.endswith("+"):
            return _expand(alternative, values) if is_set else ""
        return _expand(alternative, values) if operator.endswith("-") and not is_set else values.get(name, "")

    return PIECE.sub(fill, word)
