"""Reads a page's words and forms."""

import re
from dataclasses import dataclass, field
from functools import cached_property

from selectolax.lexbor import LexborHTMLParser, LexborNode

_BLOCKS = "br, dd, div, dt, h1, h2, h3, h4, h5, h6, li, option, p, td, th, title"
_UNSEEN = "script, style, noscript, noembed, noframes, iframe, datalist, dialog:not([open]), [hidden]"
_HIDING_STYLE = re.compile(r"(^|;)\s*(display\s*:\s*none|visibility\s*:\s*(hidden|collapse))", re.IGNORECASE)
# A control is in a form until `</form>`, even where a table or a stray `</div>` has put it elsewhere in the tree.
_FORM_END = "<template form-end></template>"


@dataclass
class Element:
    node: LexborNode
    children: list["Element"] = field(default_factory=list)
    """A form's controls, or a list's options."""

    def has(self, name: str) -> bool:
        return name in self.node.attributes

    def get(self, name: str, default: str = "") -> str:
        return (self.node.attributes.get(name, default) or "").replace(_FORM_END, "")

    @property
    def text(self) -> str:
        return self.node.text().replace(_FORM_END, "")

    @property
    def type(self) -> str:
        """An input's or a button's type, and any other element's tag."""
        tag = self.node.tag or ""
        default = {"input": "text", "button": "submit"}.get(tag)
        return (self.get("type").lower() or default) if default else tag


def squeeze(text: str) -> str:
    return " ".join(text.split())


class Markup:
    def __init__(self, source: str) -> None:
        self._source = source
        self._tree = LexborHTMLParser(re.sub(r"(?i)(?=</form[\s>])", _FORM_END, source))

    @property
    def base(self) -> str:
        return next((Element(node).get("href") for node in self._tree.css("base[href]")), "")

    @property
    def passwords(self) -> set[str]:
        """The names of its password fields."""
        return {Element(node).get("name") for node in self._tree.css("input[type=password i]")}

    @cached_property
    def words(self) -> str:
        """Its text, seen or not."""
        return _words(LexborHTMLParser(self._source))

    @cached_property
    def visible_words(self) -> str:
        """What a reader sees, as far as the markup tells: style sheets are not applied."""
        tree = LexborHTMLParser(self._source, scripting=True)
        styled = [node for node in tree.css("[style]") if _HIDING_STYLE.search(Element(node).get("style"))]
        for node in (*tree.css(_UNSEEN), *styled):
            if node.tag == "html":
                return ""
            node.decompose(recursive=False)
        for node in tree.css("input[type=submit i], input[type=button i], input[type=reset i]"):
            node.insert_after(f" {Element(node).get('value')} ")
        return _words(tree)

    @cached_property
    def forms(self) -> list[Element]:
        for node in self._tree.css("fieldset[disabled] *"):
            node.attrs["disabled"] = ""
        forms = {node.mem_id: Element(node) for node in self._tree.css("form")}
        by_id = {form.get("id"): form for form in reversed(forms.values()) if form.has("id")}
        current = None
        for node in self._tree.css("form, template[form-end], input, button, select, textarea"):
            if node.tag in ("form", "template"):
                current = forms.get(node.mem_id)
                continue
            control = Element(node, [Element(option) for option in node.css("option")])
            owner = by_id.get(control.get("form")) if control.has("form") else current
            if owner:
                owner.children.append(control)
        return list(forms.values())


def _words(tree: LexborHTMLParser) -> str:
    for node in tree.css(_BLOCKS):
        node.insert_before(" ")
        node.insert_after(" ")
    return squeeze(tree.root.text() if tree.root else "")
