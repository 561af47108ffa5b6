"""Rails projects."""

import re

from orchestrator.scaffold.draft import Draft
from orchestrator.scaffold.folder import Folder

MANIFESTS = "Gemfile"


def detect(folder: Folder) -> Draft | None:
    if not folder.first(r"""^\s*gem ["']rail(?:s|ties)["']""", MANIFESTS):
        return None
    draft = Draft.start(folder, "rails", framework="Rails", port=3000, dependencies=folder.read("Gemfile").lower())
    # Bundler insists on the very patch release that the Gemfile names, itself or through .ruby-version.
    exact = folder.first(r"""^ruby ["'](\d+\.\d+\.\d+)["']""", MANIFESTS)
    parts = 3 if folder.first(r"^ruby .*\.(ruby-version|tool-versions)", MANIFESTS) else 2
    draft.serve(f"ruby:{exact or folder.pinned_version('ruby', '.ruby-version', parts=parts) or '3.3'}")
    is_local = folder.first(r"^gemspec|\bpath:", MANIFESTS)
    inputs = folder.present("Gemfile", "Gemfile.lock", ".ruby-version", ".tool-versions")
    named = (found[1] for found in re.finditer(r"""["'](?:\./)?([\w./-]+)["']""", folder.read("Gemfile")))
    inputs += folder.present(*named)  # A Gemfile is Ruby, and may read other files.
    if (folder.root / folder.from_root("vendor/cache")).is_dir():
        inputs.append("vendor/cache")
    draft.install("bundle install", None if is_local else inputs)
    if not folder.first(r"^\s*[^#\s]", r"db/seeds\.rb"):
        draft.template.drop("seed")
    return draft
