import pytest

from orchestrator.core import paths
from orchestrator.core.errors import OrchError


@pytest.mark.parametrize(
    ("pattern", "inside", "outside"),
    [
        ("src/*.{py,sql}", ["src/a.py", "src/.b.sql"], ["src/a.js", "src/x/a.py"]),
        ("{api,web}/**", ["api/a", "web/a/b"], ["docs/a", "x/api/a"]),
        ("m/0[1-3]_*.sql", ["m/02_a.sql"], ["m/04_a.sql"]),
        ("m/[!0]*", ["m/1", "m/1/a"], ["m/0"]),
        ("src/**.py", ["src/a.py", "src/x/y/a.py"], ["a.py", "src/a.pyi"]),
        ("*/migrations", ["a/migrations/1.py"], ["migrations/1.py", "a/b/migrations/1.py"]),
        ("app/[id]/*.{ts,tsx}", ["app/[id]/page.tsx"], ["app/i/page.tsx"]),
        ("app/[[...slug]].tsx", ["app/[[...slug]].tsx"], ["app/s].tsx"]),
        ("app/[user-id]/*", ["app/[user-id]/page.tsx"], ["app/user-id/page.tsx"]),
        ("{{name}}/a[/*", ["{{name}}/a[/b"], ["name/a/b"]),
        ("!a?", ["!ab"], ["ab", "!a/b"]),
        (".", ["a", "a/b"], []),
    ],
)
def test_globs(pattern, inside, outside):
    assert list(filter(paths.matcher([pattern, "other/*"]), inside + outside)) == inside


def test_braces_without_end_are_refused():
    with pytest.raises(OrchError, match="too many alternatives"):
        paths.matcher(["{1..999999}"])
