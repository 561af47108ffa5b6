"""A check's request as bytes, and an answer's bytes as text."""

import json
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from http.client import HTTPResponse, IncompleteRead
from typing import Self
from urllib.parse import quote, urlencode, urlsplit

from orchestrator.checks.attempt import Attempt, Failed

MAX_BODY = 16 * 1024 * 1024
URL_SIGNS = "%/:?#@!$&'()*+,;="
"""Those that mean something in a URL, and so are never quoted."""
Fields = Mapping[str, str] | Sequence[tuple[str, str]]


@dataclass(frozen=True)
class Body:
    kind: str
    content: bytes

    @classmethod
    def form(cls, fields: Fields) -> Self:
        return cls("application/x-www-form-urlencoded", urlencode(fields).encode())

    @classmethod
    def multipart(cls, fields: Fields) -> Self:
        from urllib3 import encode_multipart_formdata

        content, kind = encode_multipart_formdata(fields)
        return cls(kind, content)

    @classmethod
    def json(cls, value: object) -> Self:
        return cls("application/json", json.dumps(value).encode())


def target(url: str) -> str:
    """The path and query, as they go in the request's first line."""
    parts = urlsplit(url)
    typed = (parts.path or "/") + (f"?{parts.query}" if parts.query else "")
    return quote(re.sub("%(?![0-9A-Fa-f]{2})", "%25", typed), safe=URL_SIGNS)


def text_of(response: HTTPResponse, attempt: Attempt) -> str:
    body = bytearray()
    while len(body) <= MAX_BODY and (piece := response.read1(1 << 16)):
        attempt.remaining()
        body += piece
    if response.length and len(body) <= MAX_BODY:
        raise IncompleteRead(bytes(body), response.length)
    content = bytes(body)
    if response.getheader("Content-Encoding") in ("gzip", "deflate"):  # A check may ask for it with a header.
        content = zlib.decompressobj(zlib.MAX_WBITS | 32).decompress(content, MAX_BODY + 1)
    if max(len(body), len(content)) > MAX_BODY:
        raise Failed("the answer is over 16 MB")
    charset = response.headers.get_content_charset() or "utf-8-sig"
    try:
        return content.decode(charset, "replace")
    except LookupError as error:
        raise Failed(f"the answer names an unknown charset, {charset}") from error
