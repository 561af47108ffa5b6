"""Repairs to a starter's image and to its `install`. Each returns whether there is anything new to try."""

import re

from orchestrator.core.diagnosis import Cause
from orchestrator.scaffold import python_install, python_version
from orchestrator.scaffold.draft import Draft

_SYSTEM_PACKAGES = {
    "lber": "libldap-dev libsasl2-dev",
    "libmagic": "libmagic1",
    "GDAL": "gdal-bin",
    "gobject": "libpangoft2-1.0-0",
    "pango": "libpangoft2-1.0-0",
    "cairo": "libcairo2",
    "libGL": "libgl1 libglib2.0-0",
}
# These have wheels for every Python of their day, so one that is being compiled is older than the image's.
_LACKS_WHEEL = re.compile(
    r"(?i)(failed to build|failed building wheel for|no matching distribution found for) [^\n]*"
    r"(psycopg2?.binary|asyncpg|greenlet|pydantic.core|pillow|numpy|lxml|cffi)"
)
_NEEDS_LATER_PYTHON = re.compile(
    r"require a different python version[^\0]*No matching distribution|requires a different Python"
)
_NEEDS_EARLIER_SETUPTOOLS = re.compile(
    r"cannot import name '\w+' from 'setuptools|No module named '(pkg_resources|setuptools\.)"
)
_FAILED_BUILD = re.compile(r"(?i)failed (to build|building)|build wheel|metadata-gen|PEP.?517 build")
_DEFAULT_IMAGE = f"python:3.{python_version.DEFAULT}-slim"


def mend_install(draft: Draft, output: str, cause: Cause | None) -> bool:
    if _NEEDS_EARLIER_SETUPTOOLS.search(output) and python_install.use_earlier_setuptools(draft):
        return True
    if _LACKS_WHEEL.search(output) and _other_python(draft, -1):
        return True
    if cause and mend_cause(draft, cause):
        return True
    if _NEEDS_LATER_PYTHON.search(output) and _other_python(draft, +1):
        return True
    if _FAILED_BUILD.search(output) and (
        _full_image(draft) or python_install.go_back_in_time(draft) or _other_python(draft, -1)
    ):
        return True
    return python_install.other_install(draft)


def mend_cause(draft: Draft, cause: Cause) -> bool:
    match cause.kind:
        case "system-library" | "git":
            return _full_image(draft)
        case "shared-library":
            return python_install.add_system_packages(draft, _SYSTEM_PACKAGES[cause.subject])
        case "new-python":
            return _other_python(draft, -1)
    return False


def replace_missing(draft: Draft) -> bool:
    """For a Python that cannot be pulled."""
    image = draft.template.get("app.image")
    if not (_other_python(draft, +1) or _change_image(draft, _DEFAULT_IMAGE)):
        return False
    if not any(line.startswith("`app.image`") for line in draft.todo):
        draft.todo.append(f"`app.image` should be {image}, which could not be pulled.")
    return True


def _full_image(draft: Draft) -> bool:
    image = draft.template.get("app.image") or ""
    return image.endswith("-slim") and _change_image(draft, image.removesuffix("-slim"))


def _other_python(draft: Draft, step: int) -> bool:
    found = re.fullmatch(r"python:3\.(\d+)(.*)", draft.template.get("app.image") or "")
    if not found:
        return False
    minor = int(found[1]) + step
    is_in_range = minor >= python_version.OLDEST if step < 0 else minor <= python_version.DEFAULT
    return is_in_range and _change_image(draft, f"python:3.{minor}{found[2]}")


def _change_image(draft: Draft, image: str) -> bool:
    """Returns whether it is one that has not been tried."""
    old = draft.template.get("app.image")
    draft.tried_images.add(old)
    if image in draft.tried_images:
        return False
    draft.guessed = [line.replace(f" {old},", f" {image},") for line in draft.guessed]
    return draft.template.change("app.image", image)
