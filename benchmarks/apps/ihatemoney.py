"""I Hate Money, a shared-budget site: Flask and Alembic, with 13 migrations and pins that have no hashes."""

import base64
import shutil
import sys
import tempfile
from pathlib import Path

from benchmarks.answer import Answer
from benchmarks.apps.app import App
from benchmarks.edits import Edit
from benchmarks.processes import run

PIN = "ihatemoney==7.2.1 --hash=sha256:19742d7c6d08ee5675b97beefc7c40f1e07fe8ee2124a1036f5679f20ff9e324"
DATABASE_SETTING = '\nimport os\n\nSQLALCHEMY_DATABASE_URI = os.environ["DATABASE_URL"]\n'
SEED = (
    "from ihatemoney.models import Project; from ihatemoney.wsgi import application; "
    "application.app_context().push(); Project.create_demo_project()"
)
LOGIN = {"Authorization": "Basic " + base64.b64encode(b"demo:demo").decode()}
ANSWER = Answer("/api/projects/demo/bills", "Food shopping", LOGIN)
MIGRATION = """
import sqlalchemy as sa
from alembic import op

revision = "MARK"
down_revision = "c941aaca38c2"


def upgrade():
    op.create_table("MARK", sa.Column("id", sa.Integer, primary_key=True))
"""


def write(folder: Path) -> None:
    """Its wheel holds its source, templates and migrations."""
    with tempfile.TemporaryDirectory() as name:
        scratch = Path(name)
        (scratch / "pin.txt").write_text(PIN)
        run(sys.executable, "-m", "pip", "download", "--no-deps", "--requirement=pin.txt", cwd=scratch)
        shutil.unpack_archive(next(scratch.glob("*.whl")), scratch, "zip")
        shutil.copytree(scratch / "ihatemoney", folder / "ihatemoney")
    with (folder / "ihatemoney/default_settings.py").open("a") as settings:
        settings.write(DATABASE_SETTING)
    shutil.copy(Path(__file__).with_suffix(".txt"), folder / "requirements.txt")


I_HATE_MONEY = App(
    "I Hate Money",
    write,
    ANSWER,
    template=Edit("ihatemoney/templates/home.html", "{% block body %}", "{% block body %}MARK", "/"),
    view=Edit("ihatemoney/web.py", 'return "OK"', 'return "OK MARK"', "/healthcheck"),
    migration=Edit("ihatemoney/migrations/versions/MARK.py", "", MIGRATION),
    additions={"seed": {"run": f"python -c '{SEED}'"}, "verify": [ANSWER.as_check()]},
)
