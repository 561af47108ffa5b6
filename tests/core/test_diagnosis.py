import pytest
from support.projects import repository
from support.trees import Tree

from orchestrator.core.diagnosis import diagnose
from orchestrator.core.errors import OrchError
from orchestrator.git.worktree import Worktree
from orchestrator.lifecycle.causes import name_cause

REFUSED = 'connection to server at "localhost" (127.0.0.1), port 5432 failed: Connection refused'
UNSET = "  File \"<frozen os>\", line 716, in __getitem__\nKeyError: 'PAY_KEY'\n"


@pytest.mark.parametrize(
    ("output", "kind", "subject"),
    [
        (REFUSED, "database-address", ""),
        ("Error: connect ECONNREFUSED 127.0.0.1:5432", "database-address", ""),
        ("Error 111 connecting to localhost:6379. Connection refused.", "service-address", "6379"),
        ('port 5432 failed: FATAL:  password authentication failed for user "shop"', "database-login", ""),
        (UNSET, "variable", "PAY_KEY"),
        ("[Errno 2] No such file or directory: '/workspace/static/node_modules/a/all.css'", "front-end", ""),
        ("GET / 400\nBad Request (400)", "host-name", ""),
        ("    A = os.getenv('HOSTS').split()\n    ^^^\nAttributeError: 'NoneType' object has no", "variable", "HOSTS"),
        ("1 validation error for Settings\nport\n  Input should be a valid [input_value='', in", "variable", "PORT"),
        ("ValueError: Dependency on app with no migrations: shop", "no-migrations", "shop"),
        ("ImportError: cannot import name 'Mapping' from 'collections' (/lib/collections.py)", "new-python", ""),
        ("ImproperlyConfigured: Set the DJANGO_KEY environment variable", "variable", "DJANGO_KEY"),
        ("1 validation error for Settings\nsecurity.jwt_key\n  Field required", "variable", "SECURITY__JWT_KEY"),
        ("error: Environment variable not found: DIRECT_URL.", "variable", "DIRECT_URL"),
        ("FileNotFoundError: [Errno 2] No such file or directory: '/workspace/.env'", "dotenv", ".env"),
        ("ModuleNotFoundError: No module named 'psycopg2'", "driver", "psycopg2"),
        ("ModuleNotFoundError: No module named 'cgi'", "new-python", ""),
        ("ModuleNotFoundError: No module named 'shop.api'", "module", "shop.api"),
        ("sqlalchemy.exc.MissingGreenlet: greenlet_spawn has not been called", "async-driver", ""),
        ("Invalid HTTP_HOST header: 'a.localhost:21000'.", "host-name", ""),
        ("fatal: not a git repository (or any of the parent directories): .git", "git", ""),
        ("Error: pg_config executable not found.", "system-library", ""),
        (f"{REFUSED}\nRetrying\n{UNSET}", "variable", "PAY_KEY"),
    ],
)
def test_the_last_cause_is_named(output, kind, subject):
    cause = diagnose(output)
    assert (cause.kind, cause.subject) == (kind, subject)
    assert subject in cause.statement


@pytest.mark.parametrize(
    "output",
    ["", "    row['STATE']\nKeyError: 'STATE'", f'{REFUSED}\nRetrying\nERROR: syntax error at or near "tabel"'],
)
def test_a_fault_in_the_projects_own_code_is_given_no_other_cause(output):
    assert diagnose(output) is None


def test_a_new_worktree_is_told_of_the_dotenv_file_that_it_lacks(tmp_path):
    main = Tree(repository(tmp_path / "main", {".gitignore": ".env", ".env": "PAY_KEY=x", ".env.example": ""}), "main")
    main.commit()

    def named(tree):
        error = OrchError("migration-failed", "It exited with 1.", "Fix the migration.", output=UNSET)
        name_cause(error, Worktree.at(tree.path), tree.id)
        return error

    assert named(main).message == "It exited with 1. The app needs the variable PAY_KEY, which is not set."
    assert named(main).repair.startswith("Set PAY_KEY under `app.environment`")
    new = main.branch("new")
    assert named(new).repair.startswith(f"Run `cp {main.path}/.env {new.path}/.env`, list it in .worktreeinclude")
