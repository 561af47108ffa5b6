"""Works out what a browser would send for a page's own form."""

from collections.abc import Mapping
from functools import partial
from urllib.parse import urlencode, urlsplit

from requests import Request
from w3lib.encoding import resolve_encoding

from orchestrator.checks.addresses import join, origin, path_of
from orchestrator.checks.attempt import Attempt, Failed
from orchestrator.checks.client import Answer
from orchestrator.checks.markup import Element, squeeze

Fields = list[tuple[str, str]]
FORM_HEADERS = {"Content-Type": "application/x-www-form-urlencoded"}
"""requests leaves it out for a form with no fields."""


def fill(page: Answer, attempt: Attempt, values: Mapping[str, str], button: str | None, within: str | None) -> Request:
    form = _choose(page.markup.forms, values, button, within)
    pressed = _button(form, button)
    fields = [pair for control in _enabled(form) if control.get("name") not in values for pair in _entries(control)]
    fields += [pair for name, value in values.items() for pair in _entered(form, name, value)]
    if pressed and pressed.get("name") and pressed.get("name") not in values:
        fields.append((pressed.get("name"), pressed.get("value")))

    def setting(name: str) -> str:
        return pressed.get(f"form{name}", form.get(name)) if pressed else form.get(name)

    attempt.note(f"form fields: {', '.join(name for name, _ in fields)}")
    # A form is sent in its page's encoding, unless it names one. UTF-16 and UTF-32 are never used.
    encoding = resolve_encoding(form.get("accept-charset").partition(" ")[0] or page.encoding) or page.encoding
    encode = partial(str.encode, encoding="utf-8" if "utf" in encoding else encoding, errors="xmlcharrefreplace")
    sent = [(encode(name), encode(value)) for name, value in fields]
    here = page.request.url
    action = setting("action").strip()
    url = join(join(here, page.markup.base), action) if action else here
    if setting("method").lower() != "post":
        return Request("GET", urlsplit(url)._replace(query=urlencode(sent)).geturl(), {"Referer": here})
    headers = {"Origin": origin(here), "Referer": here}
    if setting("enctype").lower() == "multipart/form-data":
        return Request("POST", url, headers, files=[(name, (None, encode(value))) for name, value in fields])
    return Request("POST", url, FORM_HEADERS | headers, data=sent)


def _choose(forms: list[Element], values: Mapping[str, str], button: str | None, within: str | None) -> Element:
    fitting = [
        form
        for form in forms
        if values.keys() <= {control.get("name") for control in _enabled(form)}
        and (button is None or _button(form, button))
        and within
        in (
            None,
            form.get("id"),
            form.get("name"),
            form.get("action"),
            path_of(join("http://host/", form.get("action"))),
        )
    ]
    if len(fitting) == 1:
        return fitting[0]
    if fitting:
        raise Failed(f"{len(fitting)} forms fit; choose one with `button` or `within`: {_describe(fitting)}")
    raise Failed(f"no form fits; the page has {_describe(forms) or 'none'}")


def _describe(forms: list[Element]) -> str:
    def one(form: Element) -> str:
        fields = [control.get("name") for control in _enabled(form) if control.type not in ("hidden", "submit")]
        parts = [*filter(None, fields), *(f'button "{_labels(button)[0]}"' for button in _buttons(form))]
        return f"form {form.get('id') or form.get('name') or form.get('action')} ({', '.join(parts)})"

    return "; ".join(map(one, forms))


def _enabled(form: Element) -> list[Element]:
    return [control for control in form.children if not control.has("disabled")]


def _buttons(form: Element) -> list[Element]:
    return [control for control in _enabled(form) if control.type in ("submit", "image")]


def _labels(button: Element) -> list[str]:
    labels = (squeeze(button.text), *map(button.get, ("value", "aria-label", "alt", "name")))
    return [*filter(None, labels)] or ["Submit"]


def _button(form: Element, wanted: str | None) -> Element | None:
    """The button with this label. With no label it is the first, which Enter would press."""
    return next((button for button in _buttons(form) if wanted is None or wanted in _labels(button)), None)


def _value(control: Element) -> str:
    return control.get("value", squeeze(control.text) if control.type == "option" else "on")


def _entries(control: Element) -> Fields:
    """What a control sends when it is left as it is."""
    name = control.get("name")
    if not name or control.type in ("submit", "image", "button", "reset", "file"):
        return []
    if control.type in ("checkbox", "radio"):
        return [(name, _value(control))] if control.has("checked") else []
    if control.type == "select":
        chosen = [option for option in control.children if option.has("selected")]
        if not control.has("multiple"):
            chosen = chosen[-1:] or _enabled(control)[:1]
        return [(name, _value(option)) for option in chosen if not option.has("disabled")]
    if control.type == "textarea":
        return [(name, control.text.replace("\n", "\r\n"))]
    return [(name, control.get("value"))]


def _entered(form: Element, name: str, value: str) -> Fields:
    """What a field sends once it is given `value`: a lone checkbox takes true or false, and a list an option's text."""
    controls = [control for control in _enabled(form) if control.get("name") == name]
    boxes = [control for control in controls if control.type == "checkbox"]
    if len(boxes) == 1 and value in ("true", "false"):
        hidden = [pair for control in controls if control.type == "hidden" for pair in _entries(control)]
        return [*hidden, (name, _value(boxes[0]))] if value == "true" else hidden
    options = [option for control in controls for option in control.children]
    if value not in map(_value, options):
        value = next((_value(option) for option in options if squeeze(option.text) == value), value)
    return [(name, value)]
