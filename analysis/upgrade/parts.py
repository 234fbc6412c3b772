"""Three-way merges of the release's text (`base`), the author's (`theirs`) and the `new`: by line, name and key."""

import ast
import io
import re
from collections.abc import Iterable
from difflib import SequenceMatcher
from typing import Any

from ruamel.yaml import YAML

Files = dict[str, str]  # texts, by their paths in the project
Parts = dict[str, str]  # a file's pieces in order, each under the name that it defines or else its own text
SUFFIX = "_earlier"  # for something of the author's whose name the new template needs


def parse(code: str) -> list[ast.stmt]:
    try:
        return ast.parse(re.sub(r"(?m)^[%!]", "#", code)).body  # a cell may have IPython's commands
    except (SyntaxError, ValueError):
        return []


def split(text: str, kind: str) -> Parts:
    """Python's statements, Jinja's macros or BibTeX's entries, each with the blank lines before it."""
    if kind == ".md":
        pattern = r"(?s)\s*(?:<!--.*?-->|{%-?\s*macro\s+(\w+).*?endmacro\s*-?%}|\S[^\n]*)"
        return _named((found[1], found[0]) for found in re.finditer(pattern, text))
    if kind == ".bib":
        pattern = r"(?s)\s*(?:@\w+{([^,]+),)?.+?(?=\s*\n@|\s*\Z)"
        return _named((found[1], found[0]) for found in re.finditer(pattern, text.rstrip()))
    lines, start, pieces = text.rstrip().split("\n"), 0, []
    for node in (body := parse(text)):
        name = ast.unparse(node.targets[0]) if isinstance(node, ast.Assign) else getattr(node, "name", None)
        is_result = node is body[-1] and isinstance(node, ast.Expr)
        pieces.append(("the result" if is_result else name, "\n" + "\n".join(lines[start : node.end_lineno])))
        start = node.end_lineno or start
    return _named([*pieces, (None, "\n" + "\n".join(lines[start:]))])


def _named(pieces: Iterable[tuple[str | None, str]]) -> Parts:
    parts: Parts = {}
    for name, text in pieces:
        name = name or text.strip()
        while name in parts:
            name += " again"
        if text.strip():
            parts[name] = text if text.startswith("\n") else f"\n{text}"
    return parts


def words(text: str) -> set[str]:
    return set(re.findall(r"\w+", text))


def join(parts: Iterable[str]) -> str:
    return "".join(parts).lstrip("\n") + "\n"


def merge_parts(versions: list[Parts], restore: bool) -> list[str]:
    """The new parts with the author's in their places. What the author deleted comes back if we `restore`."""
    base, theirs, new = versions
    merged = {name: text for name, text in new.items() if restore or name in theirs or name not in base}
    order, at = list(merged), 0
    for name, text in theirs.items():
        if text.strip() != base.get(name, "").strip():
            merged[name] = merge_lines(base.get(name, ""), text, new.get(name, "")) or text
            if name not in order:
                order.insert(at, name)
        if name in order:
            at = max(at, order.index(name) + 1)
    return [merged[name] for name in order]


def merge_lines(base: str, theirs: str, new: str) -> str | None:
    """The new text with the author's edits, or None if they touch a line or use a name that it no longer has."""
    old, edited, merged = (text.rstrip().split("\n") for text in (base, theirs, new))
    lost = words(base) - words(new)
    intact = SequenceMatcher(None, old, merged, autojunk=False).get_matching_blocks()
    for change, start, end, their_start, their_end in SequenceMatcher(None, old, edited).get_opcodes()[::-1]:
        if change != "equal":
            added = edited[their_start:their_end]
            first, last = (max(start - 1, 0), min(end + 1, len(old))) if change == "insert" else (start, end)
            shifts = [run.b - run.a for run in intact if run.size and run.a <= first and last <= run.a + run.size]
            if not base or not shifts or lost & words(" ".join(added)):
                return None
            merged[start + shifts[0] : end + shifts[0]] = added
    return "\n".join(merged)


def merge_styles(base: str, theirs: str, new: str) -> str:
    """The author's new and changed rules come last, where they win."""
    old, edited = (re.findall(r"[^{}]*{(?:[^{}]|{[^{}]*})*}|[^{}]+", text.strip()) for text in (base, theirs))
    return join([new, *(rule for rule in edited if rule.strip() not in map(str.strip, old))])


def merge_yaml(base: str, theirs: str, new: str, needed: set[str]) -> str:
    """By key, in the author's own file. A key that the template has dropped stays if it is edited or `needed`."""

    def merge(base: Any, theirs: Any, new: Any) -> Any:
        if new == base:
            return theirs
        if isinstance(theirs, dict) and isinstance(new, dict):
            base = base if isinstance(base, dict) else {}
            for key in [key for key in theirs if key not in new and key not in needed and theirs[key] == base.get(key)]:
                del theirs[key]
            for key, value in new.items():
                if key in theirs:
                    theirs[key] = merge(base.get(key), theirs[key], value)
                elif key not in base:
                    theirs[key] = value
            return theirs
        if theirs != base and (isinstance(new, list) or str(new).endswith(".py")):  # chapters, filters and scripts
            old, listed, wanted = (value if isinstance(value, list) else [value] for value in (base, theirs, new))
            for previous, item in zip([None, *wanted], wanted, strict=False):
                if item not in old + listed and not _follow(listed, previous, item) and not str(item).endswith(".qmd"):
                    listed.append(item)
            return listed
        return new if theirs == base else theirs

    yaml, out = YAML(), io.StringIO()
    yaml.preserve_quotes, yaml.width = True, 1000
    yaml.indent(mapping=2, sequence=4, offset=2)
    yaml.dump(merge(yaml.load(base), yaml.load(theirs) or {}, yaml.load(new)), out)
    return out.getvalue()


def _follow(items: list[Any], previous: Any, item: Any) -> bool:
    """Put an item after another, even within a book's part. A chapter that would follow a removed one stays out."""
    if previous in items:
        items.insert(items.index(previous) + 1, item)
        return True
    return any(_follow(part.get("chapters", []), previous, item) for part in items if isinstance(part, dict))
