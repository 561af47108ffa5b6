"""When `migrate` may start from an earlier snapshot."""

import pytest

from orchestrator.plan.calls import called_modules
from orchestrator.plan.reads import Reads

DJANGO = {
    "manage.py": "import os\nfrom django.core.management import execute_from_command_line",
    "config/settings/base.py": "from shop.constants import ZONE\nROOT_URLCONF = 'config.urls'",
    "config/urls.py": "from shop import views",
    "shop/constants.py": "ZONE = 'UTC'",
    "shop/apps.py": "from django.db.models.signals import post_migrate\nfrom . import groups",
    "shop/groups.py": "",
    "shop/fields.py": "from .sizes import LONGEST",
    "shop/sizes.py": "LONGEST = 5",
    "shop/models.py": "from shop.fields import Code",
    "shop/signals.py": "@receiver(post_save)\ndef notify(): ...",
    "shop/views.py": "from shop import models",
    "shop/management/commands/prepare.py": "",
    "shop/migrations/0001_first.py": "from django.db import migrations, models\nimport shop.fields",
    "shop/migrations/0009_countries.py": "open('data/countries.csv')",
    "data/countries.csv": "",
}
ALEMBIC = {
    "migrations/env.py": "from alembic import context\nfrom app.models import Base\nfrom app.db import connect\n"
    "target = Base.metadata\nconnect()",
    "migrations/versions/f1_first.py": "down_revision = None",
    "app/__init__.py": "from flask_migrate import Migrate\nfrom app import routes",
    "app/db.py": "",
    "app/models.py": "",
    "app/routes.py": "",
}


def why_not(files, changes, command="python manage.py migrate", is_repeatable=True):
    """`changes` has None for a file that has gone."""

    def migrations(of):
        return {name: text for name, text in of.items() if "migrations/" in name and "env" not in name}

    now = {name: text for name, text in (files | changes).items() if text is not None}
    called = called_modules(command, migrations(files), files, lambda name: files[name].encode())
    record = Reads("key", "after", "day", 9, files, "outline", migrations(files), called, is_repeatable)
    return record.why_not_start(sorted(changes), migrations(now), lambda name: now.get(name, "").encode())


@pytest.mark.parametrize(
    "changes",
    [
        {"shop/views.py": "edited"},
        {"shop/views.py": None},
        {"config/urls.py": "edited", "shop/forms.py": "", "shop/templates/new.html": ""},
        {"shop/admin.py": "admin.site.register(Order)"},
        {"shop/models.py": "edited", "shop/migrations/0010_price.py": "AddField", "blog/migrations/0001_first.py": ""},
    ],
)
def test_code_that_is_only_loaded_and_migrations_that_come_last_are_no_obstacle(changes):
    assert why_not(DJANGO, changes) is None
    assert why_not(DJANGO, changes, is_repeatable=False)


@pytest.mark.parametrize(
    ("name", "text"),
    [
        *((name, "edited") for name in ("manage.py", "config/settings/base.py", "shop/constants.py", "shop/sizes.py")),
        *((name, "edited") for name in ("shop/apps.py", "shop/groups.py", "data/countries.csv")),
        ("shop/fields.py", None),
        ("data/cities.csv", ""),
        ("config/settings/local.py", ""),
        ("shop/views.py", "def ready():\n    post_migrate.connect(fill)"),
        ("shop/views.py", "Order.objects.create()"),
        ("shop/migrations/0001_first.py", "edited"),
        ("shop/migrations/0009_countries.py", None),
        ("shop/migrations/0002_between.py", ""),
        ("shop/migrations/0010_drop.py", "migrations.DeleteModel('Order')"),
        ("shop/migrations/0010_grant.py", "apps.get_model('auth', 'Permission')"),
    ],
)
def test_whatever_a_migration_may_depend_on_is_named(name, text):
    assert name in why_not(DJANGO, {name: text})


@pytest.mark.parametrize(
    ("migration", "name"),
    [
        ("from shop.models import Order", "shop/models.py"),
        ("from shop.models import Order", "shop/signals.py"),
        ("importlib.import_module(name)", "shop/views.py"),
        ("call_command('fill')", "shop/views.py"),
        ("syntax of a later Python", "shop/views.py"),
    ],
)
def test_a_migration_that_reaches_further_makes_more_count(migration, name):
    assert name in why_not(DJANGO | {"shop/migrations/0001_first.py": migration}, {name: "edited"})


def test_what_the_command_or_its_script_names_is_called():
    edit = {"shop/management/commands/prepare.py": "edited"}
    assert why_not(DJANGO, edit) is None
    assert why_not(DJANGO, edit, "python manage.py prepare")
    assert why_not(DJANGO | {"bin/release": "./manage.py prepare"}, edit, "bin/release")
    assert why_not(DJANGO, {"shop/models.py": "edited"}, "python manage.py migrate --run-syncdb")


def test_alembic_calls_what_its_environment_uses_and_orders_by_parents():
    command = "flask --app app db upgrade"
    new = {"migrations/versions/0a_second.py": "down_revision = 'f1'", "app/models.py": "x", "app/routes.py": "x"}
    assert why_not(ALEMBIC, new, command) is None
    assert why_not(ALEMBIC, new, "FLASK_APP=app flask db upgrade") is None
    assert why_not(ALEMBIC, {"app/db.py": "edited"}, command)
    assert why_not(ALEMBIC, {"migrations/env.py": "edited"}, command)
    assert why_not(ALEMBIC | {"app/__init__.py": "from app import models\ndb.create_all()"}, new, command)


def test_a_migration_comes_last_only_if_it_does_by_name_and_by_number():
    files = {"migrations/9_a.sql": ""}
    assert why_not(files, {"migrations/91_b.sql": ""})
    assert why_not(files, {"migrations/10_b.sql": ""})
    assert why_not(files, {"migrations/9_b.sql": ""}) is None
