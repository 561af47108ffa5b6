import pytest

from orchestrator.plan.dockerfile import (
    base_images,
    copies,
    needs_buildkit,
    substitute,
    trusting,
    with_first_stage,
    with_plain_folders,
)


@pytest.mark.parametrize(
    ("text", "images"),
    [
        ("", []),
        ("FROM\nCOPY\n\\", []),
        ("from scratch", []),
        ("\ufeffFROM \\\r\n # why\r\n\r\n --platform=linux/amd64 \\  \r\n a:1 AS b\r\n", ["a:1"]),
        ("FROM a AS Build\nFROM build\nFROM a\nCOPY --from=BUILD x y\nCOPY --from=0 x y", ["a"]),
        ("FROM node AS node\nFROM node", ["node"]),
        ('FROM a\nCOPY --chown=1 --from="b/c:1" ["x", "y"]', ["a", "b/c:1"]),
        ("FROM a\nRUN --mount=type=bind,from=b@sha256:00,target=/x tool --from=c", ["a", "b@sha256:00"]),
        ("ARG V=1 W='2'\nARG I=\"a:$V\"\nFROM ${I}.${W}\nARG V=9\nFROM b:$V", ["a:1.2", "b:1"]),
        ("ARG R\nARG S=x\nFROM ${R:+$R/}a:${T:-${S}}${S:+-slim}", ["a:x-slim"]),
        ("FROM a:${TARGETARCH}", []),
        ("# escape=`\nFROM `\n a\nRUN dir c:\\\nFROM b", ["a", "b"]),
        ("FROM a\nRUN python <<-'END' <<B\nfrom os import path\n\tEND\nFROM c\nB\nFROM b", ["a", "b"]),
        ("FROM a\nRUN echo '<<END' \\\n from b\nFROM c", ["a", "c"]),
    ],
)
def test_base_images(text, images):
    assert base_images(text, {}) == images
    assert base_images(substitute(text, {}, {name: f"m/{name}" for name in images}), {}) == [f"m/{n}" for n in images]


def test_only_declared_arguments_can_be_given():
    assert base_images("ARG V=1\nFROM a:$V$W", {"V": "2", "W": "3"}) == ["a:2"]


def test_substitute_changes_nothing_else_and_keeps_line_numbers():
    text = (
        "ARG V=1\nFROM --platform=x \\\n a:$V AS b\nRUN echo a:2\nCOPY --from=b x y\n"
        'RUN --mount=from=c,dst=/c --mount=from=d,dst=/d \\\n sh -c "x  y" <<END\nFROM c\nEND\nfrom  e\n'
    )
    assert substitute(text, {"V": "2"}, {"a:2": "m/a", "b": "m/b", "c": "m/c", "d": "m/d"}) == (
        "ARG V=1\n\nFROM --platform=x m/a AS b\nRUN echo a:2\nCOPY --from=b x y\n"
        '\nRUN --mount=from=m/c,dst=/c --mount=from=m/d,dst=/d sh -c "x  y" <<END\nFROM c\nEND\nfrom  e\n'
    )


@pytest.mark.parametrize(
    "text",
    [
        "RUN \\\r\n --mount=type=cache,target=/c make",
        "run --network=none make",
        "COPY --link a b",
        "COPY --chmod=755 a b",
        "ADD --checksum=sha256:00 a b",
        "COPY <<END /a\ntext\nEND",
        "FROM --platform=$BUILDPLATFORM a",
        "ARG TARGETARCH",
        "\ufeff# syntax=example.test/frontend\nFROM a",
    ],
)
def test_what_needs_buildkit(text):
    assert needs_buildkit(text)


@pytest.mark.parametrize(
    "text",
    [
        "# syntax=docker/dockerfile:1.7\nFROM --platform=linux/amd64 a\nCOPY --from=b --chown=1 a b",
        "# RUN --mount=type=cache make",
        'RUN tool --mount=x && echo "a <<b" $((1 << 2)) && cat <<<text',
        "HEALTHCHECK --interval=1s CMD true",
    ],
)
def test_what_does_not(text):
    assert not needs_buildkit(text)


@pytest.mark.parametrize(
    ("lines", "expected"),
    [
        (["WORKDIR /srv", "COPY a.ini ./b/ /etc/", "COPY . ."], [("a.ini", "/etc"), ("b", "/etc"), (".", "/srv")]),
        (["COPY . ."], [(".", None)]),
        (["ENV HOME /srv", "WORKDIR $HOME", 'COPY --chown=1 ["a b", "c"]'], [("a b", "/srv/c")]),
        (["COPY a $UNKNOWN/a", "COPY $NAME /srv"], [("a", None), (".", "/srv")]),
        (["COPY a /a", "RUN make", "COPY b /b", "RUN mkdir /c && chown 1 /b"], [("a", None), ("b", "/b")]),
        (["COPY a /a", "RUN mkdir /c && cp /a /c"], [("a", None)]),
        (["RUN --mount=type=bind,source=a,target=/a --mount=type=cache,target=/c make"], [("a", None)]),
        (["COPY a /a", "FROM x", "COPY --from=first /a /b"], [("a", None)]),
        (["WORKDIR /srv", "COPY a .", "FROM first", "COPY b ."], [("a", "/srv"), ("b", "/srv")]),
        (["COPY a /a", "FROM x AS dev", "COPY b /b", "FROM dev", "RUN make"], [("b", "/b")]),
    ],
)
def test_what_a_build_takes_and_where_it_stays(lines, expected):
    text = "\n".join(["FROM x AS first", *lines])
    found = copies(text, {}, "dev" if "AS dev" in text else None)
    assert [(each.source, each.destination) for each in found] == expected


def test_only_stages_that_run_something_get_the_authorities():
    text = "FROM a \\\n AS one\nENV A=1\nRUN <<END\nFROM b\nEND\nFROM c\nCOPY --from=one / /"
    added = "COPY --from=ca:1 /t /t\nARG A=/t/a B=/t/b\n"
    assert trusting(text, "ca:1", "/t", {"A": "/t/a", "B": "/t/b"}) == text.replace("ENV", f"{added}ENV")


def test_a_copy_to_the_working_folder_suits_the_classic_builder():
    text = 'FROM a\nCOPY package*.json .\nCOPY ["a", "b", "."]\nADD a b \\\n.\nCOPY . /srv\nRUN pip install .'
    expected = 'FROM a\nCOPY package*.json ./\nCOPY ["a", "b", "./"]\nADD a b \\\n./\nCOPY . /srv\nRUN pip install .'
    assert with_plain_folders(text) == expected


def test_stages_keep_their_meaning_behind_a_new_first_one():
    text = "ARG A\nFROM a\nFROM b\nCOPY --from=0 / /\nRUN --mount=type=bind,from=0 true\nCOPY --from=0.example/c / /"
    expected = text.replace("FROM a", "FROM t AS t\nFROM a").replace("from=0 ", "from=1 ")
    assert with_first_stage(text, "FROM t AS t") == expected
