import pytest
from support.trees import Tree, statuses
from support.wagtail import write_project

pytestmark = pytest.mark.engine


def test_an_unmodified_wagtail_site_reaches_ready(tmp_path):
    site = Tree(write_project(tmp_path / "site"), "main").branch("wagtail")

    receipt = site.up()

    assert receipt["userPathReady"]
    assert {"login", "page-list", "page-editor", "site-history", "isolation"} <= statuses(receipt).keys()
    assert set(statuses(receipt).values()) == {"passed"}
    assert site.sql("select count(*) from django_migrations")[0] >= 185
    assert site.sql("select username from auth_user where last_login is not null") == ["reviewer"]
    site.orch("down", site.id)
    assert not site.objects()
