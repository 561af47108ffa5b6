"""Finds the folders that ship with orch: image recipes, examples and templates."""

from pathlib import Path


def bundled(name: str) -> Path:
    """A wheel carries these folders inside the package; a checkout has them beside it."""
    package = Path(__file__).parents[1]
    inside = package / "_bundled" / name
    return inside if inside.is_dir() else package.parent / name
