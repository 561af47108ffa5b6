"""What orch relies on in a Postgres image. It holds for the official one and the stand-in, whichever runs here."""

import gzip
import subprocess
import time

import psycopg
import pytest

from orchestrator.core.settings import Settings

pytestmark = pytest.mark.engine

PASSWORD = 'it\'s "odd" $HOME'


def docker(*arguments):
    return subprocess.check_output(["docker", *map(str, arguments)], text=True).strip()


@pytest.fixture
def image():
    return Settings.load().images.get("postgres:17", "postgres:17")


@pytest.fixture
def server(image, tmp_path):
    (tmp_path / "1.sql").write_text("create table seen as select current_setting('listen_addresses') as what;")
    (tmp_path / "2.sql.gz").write_bytes(gzip.compress(b"insert into seen values ('gz');"))
    (tmp_path / "3.sh").write_text("docker_process_sql -c \"insert into seen values ('$(id -u)')\"")
    variables = ["USER=my user", "DB=my-db", f"PASSWORD={PASSWORD}", "INITDB_ARGS=--no-sync -E UTF8 --locale='C'"]
    options = [f"--env=POSTGRES_{variable}" for variable in variables]
    container = docker("create", "--publish=127.0.0.1::5432", *options, image, "-c", "work_mem=7MB")
    try:
        for script in tmp_path.iterdir():
            docker("cp", script, f"{container}:/docker-entrypoint-initdb.d/")
        docker("start", container)
        yield container
    finally:
        docker("rm", "--force", "--volumes", container)


def connect(container, password):
    port = docker("port", container, "5432").rpartition(":")[2]
    return psycopg.connect(host="127.0.0.1", port=port, user="my user", dbname="my-db", password=password)


def test_the_first_start_honours_variables_and_init_scripts(server):
    deadline = time.monotonic() + 60
    while True:
        try:
            connection = connect(server, PASSWORD)
            break
        except psycopg.OperationalError:
            assert time.monotonic() < deadline, docker("logs", server)
            time.sleep(0.2)
    with connection:
        assert connection.execute("select array_agg(what) from seen").fetchone() == (["", "gz", "999"],)
        assert connection.execute("show work_mem").fetchone() == ("7MB",)
        assert connection.execute("select datcollate from pg_database where datname = 'my-db'").fetchone() == ("C",)
    with pytest.raises(psycopg.OperationalError, match="password authentication failed"):
        connect(server, "wrong")
    configuration = docker("inspect", "--format={{.Config.StopSignal}} {{json .Config.Volumes}}", server)
    assert configuration == 'SIGINT {"/var/lib/postgresql/data":{}}'


def test_any_user_can_make_a_cluster_without_starting_it(image):
    options = ["--user=4321", "--env=PGDATA=/tmp/data", "--env=POSTGRES_INITDB_ARGS=--no-sync", "--network=none"]
    script = "! docker-ensure-initdb.sh && POSTGRES_PASSWORD=x docker-ensure-initdb.sh && pg_controldata"
    assert "shut down" in docker("run", "--rm", *options, image, "sh", "-c", script)
