"""orch reads the paths and the user from the image. The other tests run the layout of Postgres 15 to 17."""

import pytest
from support.trees import container_ids, engine, image


@pytest.fixture
def later_layout():
    """The image, rearranged as Postgres 18's is, with the uid that it has on Alpine and a `psql` that warns."""
    script = """
        find / -xdev -user postgres -exec chown -h 70 {} +
        sed -i -E 's/^(postgres:x):[0-9]+/\\1:70/' /etc/passwd
        psql=$(command -v psql) && mv "$psql" "$psql.real"
        printf '#!/bin/sh\\necho "perl: warning: Setting locale failed." >&2\\nexec %s "$@"\\n' "$psql.real" > "$psql"
        chmod +x "$psql"
    """
    with engine() as api:
        config = api.inspect_image(image("postgres:17"))["Config"]
        container = api.create_container(image("postgres:17"), entrypoint=["sh", "-ec", script])
        try:
            api.start(container)
            assert api.wait(container)["StatusCode"] == 0
            changes = [f'ENV {name}="{value}"' for name, _, value in (each.partition("=") for each in config["Env"])]
            changes += ["ENV PGDATA=/var/lib/postgresql/18/docker", "VOLUME /var/lib/postgresql"]
            changes += [f'ENTRYPOINT ["{config["Entrypoint"][0]}"]', 'CMD ["postgres"]']
            tag = f"localhost/layout-{container['Id'][:12]}"
            api.import_image_from_data(b"".join(api.export(container)), tag, changes=changes)
        finally:
            api.remove_container(container, v=True, force=True)
        yield tag
        api.remove_image(tag, force=True)


def test_the_layout_of_postgres_18_and_another_uid(later_layout, tree):
    tree.write("tune.sh", "echo 'work_mem = 7MB' >>/var/lib/postgresql/18/docker/postgresql.conf")
    tree.contract(database={"image": later_layout, "init": {"1.sh": "tune.sh"}}, migrate={"snapshot": False})
    database = container_ids(tree.up())["db"]
    assert tree.orch("exec", "-s", "db", "--", "id", "-u").stdout == "70\n"
    with engine() as api:
        assert all(each["Name"].startswith("orch") for each in api.inspect_container(database)["Mounts"])
    assert tree.sql("show work_mem") == ["7MB"]
    tree.add_note("mine")
    tree.orch("stop")
    tree.up()
    assert tree.notes() == ["first", "mine"]
