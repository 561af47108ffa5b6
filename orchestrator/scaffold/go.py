"""Go projects, with golang-migrate or goose."""

import posixpath
import re
import shlex

from orchestrator.scaffold.draft import Draft
from orchestrator.scaffold.folder import Folder

MANIFESTS = r"go\.mod"
_GO = r".*\.go"
_GOOSE = "github.com/pressly/goose/v3/cmd/goose@v3.24.3"


def detect(folder: Folder) -> Draft | None:
    if not folder.present("go.mod"):
        return None
    mains = [posixpath.dirname(file) for file, _ in folder.search(r"^func main\(\)", _GO)]
    if not mains:
        return None
    main = min(mains, key=lambda path: not re.fullmatch(r"|.*(serve|server|web|api|app)", path))
    port = int(folder.first(r'"(?:0\.0\.0\.0)?:(\d{4})"', _GO) or 8080)
    module = folder.read("go.mod")
    draft = Draft.start(folder, "go", framework="Go", port=port, dependencies=module.lower())
    version = max(24, int(folder.first(r"^go 1\.(\d{1,3})", MANIFESTS) or 0))  # A later Go builds an earlier module.
    draft.serve(f"golang:1.{version}", f"go run -buildvcs=false {shlex.quote(f'./{main}' if main else '.')}")

    run = draft.template.keys["install"].keys["run"].value
    goose = [file for file, _ in folder.search(r"\+goose Up", r".*\.sql")]
    migrations = shlex.quote(posixpath.dirname([*goose, *folder.matching(r".*\.up\.sql"), "."][0]) or ".")
    if goose:
        run = f"go mod download && go install {_GOOSE}"
        draft.template.set("migrate.run", f'goose -dir {migrations} postgres "$DATABASE_URL" up')
    elif folder.matching(r".*\.up\.sql"):
        draft.template.set("migrate.run", f'migrate -path {migrations} -database "$DATABASE_URL" up')
    else:
        run = "go mod download"
        draft.template.drop("migrate")
    if folder.read("vendor/modules.txt"):  # The modules are in the repository.
        run = run.removeprefix("go mod download").removeprefix(" && ")
    if run:
        draft.install(run, None if re.search(r"=>\s*\.", module) else folder.present("go.mod", "go.sum"))
    else:
        draft.template.drop("install")
    return draft
