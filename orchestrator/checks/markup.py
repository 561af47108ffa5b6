"""Reads a page's words and forms."""

from dataclasses import dataclass, field
from html.parser import HTMLParser

_BLOCKS = frozenset(
    {"br", "dd", "div", "dt", "h1", "h2", "h3", "h4", "h5", "h6", "li", "option", "p", "td", "th", "title"}
)


@dataclass
class Element:
    tag: str
    attributes: dict[str, str]
    text: str = ""
    children: list["Element"] = field(default_factory=list)
    """A form's controls, or a list's options."""

    def get(self, name: str, default: str = "") -> str:
        return self.attributes.get(name, default)

    @property
    def type(self) -> str:
        default = {"input": "text", "button": "submit"}.get(self.tag)
        return (self.get("type").lower() or default) if default else self.tag


def squeeze(text: str) -> str:
    return " ".join(text.split())


class Markup(HTMLParser):
    def __init__(self, source: str) -> None:
        super().__init__()
        self.forms: list[Element] = []
        self.controls: list[Element] = []
        self.base = ""
        self._words: list[str] = []
        self._form: Element | None = None
        self._reading: Element | None = None
        self._unseen = 0
        self._fieldsets: list[bool] = []
        self.feed(source)
        self.close()
        self.words = squeeze("".join(self._words))
        for form in self.forms:
            form.children += [control for control in self.controls if control.get("form", "\0") == form.get("id")]

    @property
    def passwords(self) -> set[str]:
        """The names of its password fields."""
        return {control.get("name") for control in self.controls if control.type == "password"}

    def handle_starttag(self, tag: str, attrs: list[tuple[str, str | None]]) -> None:
        if tag in ("script", "style", "template"):
            self._unseen += 1
        if self._unseen:
            return
        element = Element(tag, {name: value or "" for name, value in reversed(attrs)})
        if tag in _BLOCKS:
            self._words.append(" ")
        if tag == "base":
            self.base = self.base or element.get("href")
        elif tag == "form" and not self._form:
            self._form = element
            self.forms.append(element)
        elif tag == "fieldset":
            self._fieldsets.append("disabled" in element.attributes)
        elif tag == "option" and self.controls and self.controls[-1].tag == "select":
            self.controls[-1].children.append(element)
            self._reading = element
        elif tag in ("input", "button", "select", "textarea"):
            self._control(element)

    def _control(self, element: Element) -> None:
        if any(self._fieldsets):
            element.attributes["disabled"] = ""
        self.controls.append(element)
        if self._form and "form" not in element.attributes:
            self._form.children.append(element)
        self._reading = element if element.tag in ("button", "textarea") else None

    def handle_endtag(self, tag: str) -> None:
        if self._unseen:
            self._unseen -= tag in ("script", "style", "template")
        elif tag in _BLOCKS - {"option"}:
            self._words.append(" ")
        elif tag == "form":
            self._form = None
        elif tag == "fieldset":
            del self._fieldsets[-1:]
        elif tag in ("button", "option", "select", "textarea"):
            self._reading = None

    def handle_data(self, data: str) -> None:
        if not self._unseen:
            self._words.append(data)
            if self._reading:
                self._reading.text += data
