"""docs/contract.md ends with tables made from the models. Run this file with Python to write them again."""

import json
from pathlib import Path

from orchestrator.contract.schema import contract_schema

PAGE = Path(__file__).parents[2] / "docs/contract.md"
MARKER = "<!-- The rest is written by `python tests/contract/test_contract_reference.py`. -->\n"


def kind(schema, linked):
    if "$ref" in schema:
        name = schema["$ref"].rpartition("/")[2]
        linked.append(name)
        return f"[{name}](#{name.lower()})"
    if "anyOf" in schema:
        return " or ".join(dict.fromkeys(kind(each, linked) for each in schema["anyOf"] if each.get("type") != "null"))
    if "title" in schema:
        return schema["title"]
    if "enum" in schema:
        return ", ".join(f"`{value}`" for value in schema["enum"])
    if schema.get("type") == "array":
        return f"list of {kind(schema['items'], linked)}"
    values = schema.get("additionalProperties")
    return f"map of {kind(values, linked)}" if isinstance(values, dict) else "map"


def default(field, required):
    if required:
        return "required"
    value = field.get("default")
    if value in (None, [], {}) or isinstance(value, list | dict):
        return ""
    return f"`{value if isinstance(value, str) else json.dumps(value)}{'s' * (field.get('title') == 'duration')}`"


def row(key, section, linked):
    field = section["properties"][key]
    cells = (kind(field, linked), default(field, key in section.get("required", ())), field["description"])
    return f"| `{key}` | {' | '.join(cells)} |"


def table(rows, earlier):
    """A long run of keys that an earlier section has explained is only named."""
    head = ["| Key | Type | Default | Meaning |", "|---|---|---|---|"]
    for name, others in earlier.items():
        shared = [key for key in rows if rows[key] == others.get(key)]
        if len(shared) > 10:
            keys = ", ".join(f"`{key}`" for key in shared)
            own = [rows[key] for key in rows if key not in shared]
            return [*head, *own, "", f"As in [{name}](#{name.lower()}): {keys}."]
    return [*head, *rows.values()]


def page():
    schema = contract_schema()
    sections = {"Contract": schema, **schema["$defs"]}
    names = ["Contract"]
    lines = []
    earlier = {}
    for name in names:
        section = sections[name]
        linked = []
        rows = {key: row(key, section, linked) for key in section["properties"]}
        lines += ["", f"### {name}", ""]
        lines += [section["description"], ""] if "description" in section else []
        lines += table(rows, earlier)
        earlier[name] = rows
        names += [each for each in dict.fromkeys(linked) if each not in names]
    return PAGE.read_text(encoding="utf-8").partition(MARKER)[0] + MARKER + "\n".join(lines) + "\n"


def test_the_reference_is_current():
    assert PAGE.read_text(encoding="utf-8") == page(), f"Run `python {__file__}`."


if __name__ == "__main__":
    PAGE.write_text(page(), encoding="utf-8")
