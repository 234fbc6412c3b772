"""An author's edits to a page, carried into the new page block by block."""

import re
from collections.abc import Callable
from difflib import SequenceMatcher
from itertools import accumulate

LABEL = r"(?:#\| label: |[{ ]#)((?:fig|tbl|eq|sec)-[\w-]+)"
_BLOCK = (
    r"(?ms)^(`{3,}).*?^\1 *$|^<!--.*?-->[^\n]*|\A---\n.*?^---$|^(?::::|#+ )[^\n]*|^[ \t]*\S.*?(?=\n\s*$|\n```|\n:::|\Z)"
)


def blocks(page: str) -> list[str]:
    """Cells, comments, headings, paragraphs and the single lines that open and close a div."""
    return [found[0] for found in re.finditer(_BLOCK, page)]


def _depths(page: list[str]) -> list[int]:
    """How many divs are open before each block, and at the end."""
    steps = (0 if not block.startswith(":::") else 1 if block.strip(": ") else -1 for block in page)
    return list(accumulate(steps, initial=0))


def _identity(block: str) -> tuple[str, str]:
    """A block's kind, and its name if it has one."""
    kind = re.match(r"`{3}|#+ |:::|<!--|", block)
    name = re.search(rf"{LABEL}|\A# |(?<=\nstudy = )Study", block)
    return kind[0] if kind else "", name[name.lastindex or 0] if name else ""


def _match(page: list[str], other: list[str]) -> dict[int, int]:
    """Each block's kin in another version: the same, of the same name, much alike, or else in the same gap."""
    ours, others = ({at: _identity(b) for at, b in enumerate(p) if not b.startswith(":::")} for p in (page, other))
    scored = []
    for at, (kind, name) in ours.items():
        for there in (there for there in others if others[there][0] == kind):
            likeness = SequenceMatcher(None, page[at].split(), other[there].split()).ratio()
            if name and others[there][1]:
                likeness = 2 if name == others[there][1] else 0
            scored.append((-likeness, abs(at - there), at, there))
    kin: dict[int, int] = {}
    for unlikeness, _, at, there in sorted(scored):
        if unlikeness < -0.5 and at not in kin and there not in kin.values():
            kin[at] = there
    for before, at, after in zip([-1, *ours], ours, list(ours)[1:], strict=False):
        earlier, there = [-1, -1, *(place for place in others if place < kin.get(after, 0))][-2:]
        is_alike = there in others and ours[at][0] == others[there][0] != "```"
        is_in_gap = ours[at][0].startswith("#") or kin.get(before) == earlier  # a heading goes with what follows it
        if is_alike and is_in_gap and at not in kin and there not in kin.values():
            kin[at] = there
    return kin


def _close_own_divs(theirs: list[str], base: list[str], origin: dict[int, int]) -> None:
    """The template's divs are laid out anew. Each of the author's becomes one block, with all that it holds."""
    depths = _depths(theirs)
    for start in reversed([at for at in range(len(theirs)) if depths[at + 1] > depths[at]]):
        end = next((at for at in range(start + 1, len(depths)) if depths[at] <= depths[start]), len(theirs))
        if theirs[start] in base and (end - start == 2 or origin.keys() & range(start, end)):
            continue
        theirs[start:end] = ["\n" + "\n\n".join(filter(None, theirs[start:end]))] + [""] * (end - start - 1)
        for at in range(start, end):
            origin.pop(at, None)


def merge(base_page: str, their_page: str, new_page: str, merge_block: Callable[[str, str, str], str]) -> str:
    base, theirs, new = blocks(base_page), blocks(their_page), blocks(new_page)
    origin, successor = _match(theirs, base), _match(base, new)
    _close_own_divs(theirs, base, origin)
    their_depths, depths = _depths(theirs), _depths(new)
    headings = [at for at, block in enumerate(new) if block.startswith("## ")]
    sections = [max(start for start in range(at + 1) if not depths[start]) for at in headings] + [len(new)]

    merged, added = list(new), [""] * (len(new) + 1)  # the author's additions stand before the new block of that index
    surviving = {successor.get(old) for old in origin.values()}
    for place in set(successor.values()) - surviving:
        section = range(place, min(start for start in sections if start > place))
        for at in section if place in sections and not surviving & set(section) else [place]:
            merged[at] = ""

    order = [origin[at] for at in sorted(origin)]
    runs = SequenceMatcher(None, order, sorted(order), autojunk=False).get_matching_blocks()
    unmoved = {old for run in runs for old in order[run.a : run.a + run.size]}
    cursor = 0
    for at, block in enumerate(theirs):
        old = origin.get(at, -1)
        is_edited = old < 0 or block.split() != base[old].split()
        if old in successor:
            place = successor[old]
            block = merge_block(base[old], block, new[place]) if is_edited else new[place]
            merged[place] = block if old in unmoved else ""
            if old in unmoved:
                cursor = place + 1
                continue
        elif not is_edited or not block or block.startswith(":::"):
            continue
        if block.startswith("## "):
            cursor = min(start for start in sections if start >= cursor)
        while depths[cursor] > their_depths[at]:
            cursor += 1
        added[cursor] += f"\n\n::: optional\n{block}\n:::" if depths[cursor] < their_depths[at] else f"\n\n{block}"

    pieces = (piece.strip("\n") for pair in zip(added, [*merged, ""], strict=True) for piece in pair)
    page = "\n\n".join(filter(None, pieces)) + "\n"
    page = re.sub(r"(?m)^(:::+ *\S.*)\n\n", r"\1\n", re.sub(r"(?m)\n\n(:::+)$", r"\n\1", page))
    while (tidier := re.sub(r"(?m)^::: .*(answer|optional).*\n:::\n+", "", page)) != page:
        page = tidier
    return page
