"""Things that Compose projects commonly do, several to an environment."""

import pytest
from support.trees import container_ids, engine, git

pytestmark = pytest.mark.engine

COMPOSE = """
x-code: &code {image: "python:3.13-slim", working_dir: /srv, volumes: [".:/srv"]}
services:
  web: {<<: *code, command: python front.py, ports: ["3000"], depends_on: [api]}
  api:
    <<: *code
    command: sh -c "python manage.py migrate && python manage.py seed && exec python app.py"
    env_file: shared.env
    depends_on: [db]
  worker: {<<: *code, command: sh worker.sh, env_file: shared.env, restart: always}
  setup: {image: "redis:8", command: [echo, done], platform: PLATFORM}
  db:
    build: {context: ., dockerfile: db.Dockerfile}
    platform: PLATFORM
    env_file: shared.env
    volumes: ["./init:/docker-entrypoint-initdb.d"]
"""
FILES = {
    "compose.yaml": COMPOSE,
    "orch.yml": "version: 1\ncompose: {app: web, database: db}\nverify: [{name: home, http: /, expect: {text: first}}]",
    "shared.env": "PGHOST=db\nPOSTGRES_PASSWORD=root-pw\nPORT=8000\nDATABASE_URL=postgres://shop:shop-pw@db:5432/shop",
    "init/1.sql": "create role shop login password 'shop-pw'; create database shop owner shop",
    "init/2.sh": """
cd /var/lib/postgresql/data
echo "include = '/var/lib/postgresql/data/own.conf'" >>postgresql.conf
echo "timezone = 'Asia/Tokyo'" >own.conf
mkdir space
PGHOST= psql -U postgres -c "create tablespace space location '$PWD/space'" -c "create table t (i int) tablespace space"
""",
    "db.Dockerfile": 'FROM postgres:17\nCOPY seed.sql /baked\nCMD ["postgres", "-c", "work_mem=7MB"]',
    "front.py": """
import http.server, urllib.request
class Front(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        request = urllib.request.Request("http://api:8000/notes", headers={"Cookie": "session=yes"})
        page = urllib.request.urlopen(request).read()
        self.send_response(200)
        self.end_headers()
        self.wfile.write(page)
http.server.HTTPServer(("", 3000), Front).serve_forever()
""",
    "worker.sh": "[ -e /tmp/tried ] && exec sleep 3600; : >/tmp/tried; echo 'relation jobs does not exist'; exit 1",
}


def test_a_front_end_an_api_helpers_and_a_database_that_scripts_make(tree):
    with engine() as api:
        platform = f"linux/{api.version()['Arch']}"
    for name, text in FILES.items():
        tree.write(name, text.replace("PLATFORM", platform))

    receipt = tree.up()

    assert "api has used the database" in str(receipt)
    assert tree.notes() == ["first"]
    query = "select current_setting('timezone'), current_setting('work_mem'), current_database()"
    assert tree.orch("psql", "--", "-Atc", query).stdout == "Asia/Tokyo|7MB|shop\n"
    assert tree.sql("select pg_read_file('/baked')") == [(tree.path / "seed.sql").read_text()]
    assert tree.orch("psql", "--", "-d", "postgres", "-Atc", "select count(*) from t").stdout == "0\n"
    assert tree.health()["userPathReady"]

    tree.edit("compose.yaml", f"done], platform: {platform}", "done], platform: linux/s390x")
    assert "`platform` asks for linux/s390x" in tree.health(code=None)["error"]["message"]


def test_signals_a_web_sidecar_and_a_submodule_that_borrows_objects(tree, notes):
    handler = 'import signal\nsignal.signal(signal.SIGTERM, lambda *_: (open("stopped", "w"), os._exit(0)))\nPASSWORD ='
    tree.edit("app.py", "PASSWORD =", handler)
    files = {"image": "python:3.13-slim", "command": "python -m http.server 9000", "port": 9000}
    checks = [
        {"name": "files", "http": "${FILES_URL}/etc/", "expect": {"text": "passwd"}},
        {"name": "login", "http": {"path": "/login", "form": {"password": "fixture"}}, "expect": {"text": "first"}},
    ]
    tree.contract(app={"command": "cd . && python app.py"}, services={"files": files}, verify=checks)
    before = container_ids(tree.up())
    add = ["submodule", "add", "--reference", str(notes.path), f"file://{notes.path}", "lib"]
    git(tree.path, "-c", "protocol.file.allow=always", *add)
    tree.write("lib/new", "")

    assert container_ids(tree.up())["app"] != before["app"]

    tree.sh("""python -c 'import os, urllib.request; urllib.request.urlopen(os.environ["FILES_URL"])'""")
    for command in ("status --short --ignore-submodules=none", "-C lib status --short", "-C lib log -1 --stat"):
        assert tree.sh(f"git {command}") == git(tree.path, *command.split())
    assert "url" not in tree.sh("git -C lib config --list")
    (tree.path / "stopped").unlink()
    tree.orch("stop")
    assert (tree.path / "stopped").exists()
