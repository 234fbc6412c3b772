"""Numbers written as text, in whichever of the customary styles a file uses."""

from collections.abc import Iterable, Sequence

import pyarrow as pa
import pyarrow.compute as pc

MISSING = (
    *("", "-", "--", "–", "—", ".", "na", "n/a", "n.a.", "nan", "null", "<na>"),
    *("#n/a", "#div/0!", "#value!", "#ref!", "#name?", "#num!", "#null!"),
)
_OTHER_MARK = {".": ",", ",": "."}
_SPACES = "[ \u00a0\u202f\u2009'’]"
_PLAIN = r"^[+-]?(\d+\.?\d*|\.\d+)([eE][+-]?\d+)?$"


def _is_number(text: pa.Array, decimal: str) -> pa.Array:
    """Which cells are well-formed numbers when `decimal` is the decimal mark."""
    grouped = rf"[1-9]\d{{0,2}}(([{_OTHER_MARK[decimal]}]|{_SPACES})\d{{3}})+"
    body = rf"(({grouped}|\d+)([{decimal}]\d*)?|[{decimal}]\d+)"
    return pc.match_substring_regex(text, rf"^[+\-−]?{body}([eE][+-]?\d+)?$")


def _marked(text: pa.Array) -> pa.Array:
    return text.filter(pc.or_(pc.match_substring(text, "."), pc.match_substring(text, ",")))


def decimal_mark(chunks: Sequence[pa.Array]) -> str | None:
    """The mark under which more cells are numbers; None if cells such as 1,234 allow both."""
    for text in map(_marked, chunks):
        points, commas = (pc.sum(_is_number(text, mark)).as_py() or 0 for mark in ".,")
        if points != commas:
            return "." if points > commas else ","
    return None


def first_marked(chunks: Sequence[pa.Array]) -> str | None:
    """A cell whose value depends on the decimal mark."""
    return next((cell.as_py() for text in map(_marked, chunks) for cell in text.filter(_is_number(text, "."))), None)


def _cast(text: pa.Array) -> pa.Array | None:
    """The floats of a column that holds nothing else, which is twenty times quicker than any pattern."""
    try:
        return text.cast(pa.float64())
    except pa.ArrowInvalid:
        return None


def plain(text: pa.Array, decimal: str) -> pa.Array:
    """The cells with each number rewritten as 1234.5."""
    if decimal == "." and _cast(text) is not None:
        return text
    digits = pc.replace_substring_regex(text, f"[{_OTHER_MARK[decimal]}]|{_SPACES}", "")
    digits = pc.replace_substring(pc.replace_substring(digits, ",", "."), "−", "-")
    others = pc.replace_substring_regex(text, _PLAIN, r"\0 (among decimal commas)")
    return pc.if_else(_is_number(text, decimal), digits, others)


def without_missing(text: pa.Array, missing: Iterable[str]) -> pa.Array:
    """The cells, null where they are such as NA or are listed under `missing`."""
    blanks = pa.array([*MISSING, *map(str.lower, missing)])
    return pc.if_else(pc.is_in(pc.utf8_lower(text), blanks), None, text)


def parse(text: pa.Array) -> pa.Array:
    """Plain cells as floats, infinite where they are not numbers."""
    if (floats := _cast(text)) is not None:
        return floats
    return pc.if_else(pc.match_substring_regex(text, _PLAIN), text, "inf").cast(pa.float64())
