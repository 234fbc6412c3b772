"""Numbers written as text, in whichever of the two customary styles a file uses."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

MISSING = (
    *("", "-", "--", "–", "—", ".", "na", "n/a", "n.a.", "nan", "null", "<na>"),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"),
)
_OTHER_MARK = {".": ",", ",": "."}
_SPACES = "[ \u00a0\u202f\u2009'’]"


def is_number(text: pa.Array, decimal: str) -> pa.Array:
    """Which cells are well-formed numbers when `decimal` is the decimal mark."""
    grouped = rf"[1-9]\d{{0,2}}(([{_OTHER_MARK[decimal]}]|{_SPACES})\d{{3}})+"
    body = rf"(({grouped}|\d+)([{decimal}]\d*)?|[{decimal}]\d+)"
    return pc.match_substring_regex(text, rf"^[+-]?{body}([eE][+-]?\d+)?$")


def _marked(text: pa.ChunkedArray) -> Iterator[pa.Array]:
    for chunk in text.chunks:
        yield chunk.filter(pc.or_(pc.match_substring(chunk, "."), pc.match_substring(chunk, ",")))


def decimal_mark(text: pa.ChunkedArray) -> str | None:
    """The mark under which more cells are numbers; None if cells such as 1,234 allow both."""
    for marked in _marked(text):
        points, commas = (pc.sum(is_number(marked, mark)).as_py() or 0 for mark in ".,")
        if points != commas:
            return "." if points > commas else ","
    return None


def first_marked(text: pa.ChunkedArray) -> str | None:
    """A cell whose value depends on the decimal mark."""
    return next((cell.as_py() for marked in _marked(text) for cell in marked.filter(is_number(marked, "."))), None)


def is_missing(text: pa.Array | pa.ChunkedArray) -> pa.Array:
    return pc.or_(pc.is_null(text), pc.is_in(pc.utf8_lower(text), pa.array(MISSING)))


def parse(text: pa.Array, decimal: str) -> pa.Array:
    """The cells as floats: null where missing, infinite where they are not numbers."""
    if decimal == ".":
        try:
            return text.cast(pa.float64())  # twenty times quicker than the patterns below
        except pa.ArrowInvalid:
            pass
    digits = pc.replace_substring_regex(text, f"[{_OTHER_MARK[decimal]}]|{_SPACES}", "")
    readable = pc.if_else(is_number(text, decimal), pc.replace_substring(digits, ",", "."), "inf")
    return pc.if_else(is_missing(text), None, readable).cast(pa.float64())
