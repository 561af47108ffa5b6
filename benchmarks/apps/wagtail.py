"""The site that `wagtail start` makes: Django, with about 190 migrations and a lockfile with hashes."""

import shutil
import sys
from pathlib import Path

from benchmarks.answer import Answer
from benchmarks.apps.app import App
from benchmarks.edits import Edit

MIGRATION = """
from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("home", "0002_create_homepage")]
    operations = [migrations.CreateModel("Note", [("id", models.AutoField(primary_key=True))], {"db_table": "MARK"})]
"""


def write(folder: Path) -> None:
    sys.path.append(str(Path(__file__).parents[2] / "tests"))
    from support import wagtail

    wagtail.write_site(folder)
    shutil.copy(wagtail.LOCK, folder / "requirements.txt")


WAGTAIL = App(
    "Wagtail",
    write,
    Answer("/", "Home"),  # The page's title, which a migration stored.
    template=Edit("home/templates/home/home_page.html", "{% block content %}", "{% block content %}MARK", "/"),
    view=Edit("search/views.py", 'GET.get("query", None)', 'GET.get("query", "MARK")', "/search/"),
    migration=Edit("home/migrations/0003_MARK.py", "", MIGRATION),
)
