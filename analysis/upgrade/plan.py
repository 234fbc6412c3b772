"""The upgraded text of every file, worked out from the author's and from two templates. Nothing here writes."""

import re
import textwrap
from functools import partial
from pathlib import PurePosixPath
from typing import Any

from analysis.upgrade import calls, pages, parts
from analysis.upgrade.calls import CODE, Repair
from analysis.upgrade.parts import SUFFIX, Files

_UNSEEN = (
    r"(?s)<!--.*?-->",
    r"(?ms)^(:::+)[^\n]*content-hidden.*?^\1 *$",
    r"(?ms)^```{python}\n(#\|[^\n]*\n)*#\| (eval|include|output): false.*?^```",
    r"(?m)^ *# (?!.*{.*#sec-).*",
)
_WITHHOLD = (
    "\n# No page shows single links, whatever the settings say. Remove this to publish them.\npublish_links: false\n"
)


def plan(base: Files, theirs: Files, new: Files, changes: dict[str, Any]) -> tuple[Files, list[str]]:
    """The files, and what the author must know."""
    new = _clear_of_their_pages(base, theirs, new)
    repair = Repair(base | theirs | new, changes["gone"])
    base, theirs = _in_todays_terms(base, theirs, new, changes, repair)
    shared = {path: text for path, text in new.items() if not path.endswith((".qmd", ".yml"))}
    merged = theirs | {path: _merge_file(path, base.get(path, ""), theirs.get(path), shared[path]) for path in shared}
    _repair_shared(base, theirs, new, merged, repair)

    for path in sorted(path for path in theirs | new if path.endswith(".qmd") and (path in theirs or path not in base)):
        merged[path] = _merge_page(path, base.get(path, ""), theirs.get(path), new.get(path), repair)
    code = (path for path in merged if path.endswith((".qmd", ".md", ".py")) and merged[path] != new.get(path))
    needed = {word for path in code for word in parts.words(merged[path])}
    for path in (path for path in new if path.endswith(".yml")):
        is_edited = theirs.get(path) not in (None, base.get(path))
        keep = needed if path.startswith("_report") else set()
        by_key = parts.merge_yaml(base.get(path, ""), theirs.get(path, new[path]), new[path], keep)
        merged[path] = by_key if is_edited or keep & parts.words(by_key) - parts.words(new[path]) else new[path]

    listed = set(re.findall(r"[\w-]+\.qmd", re.sub(r"#.*", "", merged["_quarto.yml"])))
    unlisted = {path for path in new if path.endswith(".qmd") and path not in listed}
    repair.notes += [
        f"{path}: left out of _quarto.yml, as its neighbour is." for path in sorted(unlisted - base.keys())
    ]
    _drop_dangling_references(merged, unlisted, _labels(theirs | {f"new/{path}": new[path] for path in new}), repair)
    if _withholds_links(base, {path: theirs[path] for path in theirs.keys() - unlisted}, changes["shows_links"]):
        merged["_quarto.yml"] += "" if "\npublish_links:" in merged["_quarto.yml"] else _WITHHOLD
        repair.notes.append("_quarto.yml: sets publish_links to false, since you had taken single links off the site.")
    return merged, repair.notes


def _clear_of_their_pages(base: Files, theirs: Files, new: Files) -> Files:
    """A new chapter takes another name if the author has used its own."""
    for name in [path for path in new if path.endswith(".qmd") and path in theirs and path not in base]:
        if theirs[name] != new[name]:
            moved = partial(re.sub, rf"(?<![\w-]){re.escape(name)}", f"crashfreq-{name}")
            new = {moved(path): moved(text) for path, text in new.items()}
    return new


def _in_todays_terms(base: Files, theirs: Files, new: Files, changes: dict[str, Any], repair: Repair) -> list[Files]:
    """Both with the same renamings, so that none of these is taken for an edit."""
    versions = [dict(base), dict(theirs)]
    for files in versions:
        for old, package in changes["moved"].items():
            files |= {path: text.replace(old, package) for path, text in files.items()}
        everywhere = calls.imports("\n".join(files.values()))  # for a fragment that another page includes
        for path in (path for path in files if path.endswith((".qmd", ".py", ".md"))):
            text = files[path]
            for name, (full, _) in (calls.imports(text) or (everywhere if path.endswith(".qmd") else {})).items():
                if full.startswith("analysis.") and not repair.exists(full):
                    text = _spell_out(path, text, name, full)
            for old, call in changes["renamed"].items():
                text = text.replace(old, call)
            if "say." in text and "say =" not in text:
                start = "\nfrom analysis.report import page\nsay = page.start(study)"
                text = re.sub(r"(?m)^study = Study\(.*\)$", rf"\g<0>{start}", text)
            stays = _labels({path: base.get(path, "")}) & _labels({path: new.get(path, "")})
            for label in (_labels({path: text}) & _labels(new)) - stays:  # it must not be defined twice
                text = re.sub(rf"(?<![\w-]){label}(?![\w-])", label + SUFFIX, text)
            files[path] = text
    calls.separate_namesakes(versions[0], versions[1], new)
    return versions


def _spell_out(path: str, text: str, name: str, full: str) -> str:
    """An imported name in full, since its import will go."""
    spelt = partial(re.sub, rf"""(?m)^(?:#\||from |import ).*|(?<![\w."'-]){name}(?=\.\w|[(\[])""")
    in_full = partial(spelt, lambda found: full if found[0] == name else found[0])
    return CODE.sub(lambda code: in_full(code[0]), text) if path.endswith(".qmd") else in_full(text)


def _merge_file(path: str, base: str, theirs: str | None, new: str) -> str:
    kind = PurePosixPath(path).suffix
    if theirs is None or theirs.strip() == base.strip():
        return new
    if kind == ".bib" or (kind in (".md", ".py") and path.startswith("_report")):
        return parts.join(parts.merge_parts([parts.split(text, kind) for text in (base, theirs, new)], restore=True))
    if merged := parts.merge_lines(base, theirs, new):
        return merged + "\n"
    return parts.merge_styles(base, theirs, new) if kind == ".css" else theirs


def _repair_shared(base: Files, theirs: Files, new: Files, merged: Files, repair: Repair) -> None:
    """Mend macros and modules, until commenting one out breaks no other."""
    before = None
    while merged != before:
        before = dict(merged)
        repair.offer(merged)
        for path in (path for path in theirs if path.endswith((".md", ".py")) and merged[path] != new.get(path)):
            kind, text = PurePosixPath(path).suffix, merged[path]
            known = {
                *parts.split(base.get(path, ""), kind),
                *parts.split(theirs[path], kind),
                *calls.imports(theirs[path]),
            }
            if kind == ".py":
                text = calls.restore_imports(repair.drop_dead_imports(text), repair.drop_dead_imports(theirs[path]))
            lost = (known | {name + SUFFIX for name in known}) - {*parts.split(text, kind), *calls.imports(text)}
            mend = repair.macros if kind == ".md" else repair.statements
            merged[path] = mend(path, text, lost, parts.split(new.get(path, ""), kind))


def _merge_page(path: str, base: str, theirs: str | None, new: str | None, repair: Repair) -> str:
    if new is not None and (theirs is None or theirs.split() in (base.split(), new.split())):
        return new
    lost = calls.imports(theirs or "").keys() - calls.imports(text := repair.drop_dead_imports(theirs or "")).keys()
    if new is not None:
        earlier, base = text, repair.drop_dead_imports(base)
        dropped = calls.defined(base) - calls.defined(new) - calls.imports(text).keys()
        text = pages.merge(base, text, new, partial(_merge_block, path, lost | dropped, repair))
        text = calls.restore_imports(text, new + earlier)
        lost |= calls.defined(earlier) | calls.defined(new)
    return repair.page(path, text, lost, new or "")


def _merge_block(path: str, lost: set[str], repair: Repair, *versions: str) -> str:
    """A cell's options merge by key, and its code by statement. Broken code gives way to the new."""
    cells = [cell for text in versions if (cell := CODE.fullmatch(text.strip())) and cell[1]]
    if len(cells) < len(versions):
        return parts.merge_lines(*versions) or versions[1]
    options = (re.findall(r"(?m)^#\| ([\w-]+)(.*(?:\n#\|  .*)*)", cell[2]) for cell in cells)
    by_key = parts.merge_parts([{key: f"\n#| {key}{rest}" for key, rest in found} for found in options], restore=False)
    body = parts.join(parts.merge_parts([parts.split(cell[3], ".py") for cell in cells], restore=False))
    if "study = " not in body and (missing := repair.missing(body, lost)):
        body = parts.join([repair.commented(path, cells[1][3], missing), "\n", cells[2][3].rstrip()])
    return f"{cells[2][1]}{{python}}{''.join(by_key)}\n{body}{cells[2][1]}"


def _seen(text: str) -> str:
    for pattern in _UNSEEN:
        text = re.sub(pattern, "", text)
    return text


def _labels(files: Files) -> set[str]:
    return {label for path in files if path.endswith(".qmd") for label in re.findall(pages.LABEL, _seen(files[path]))}


def _drop_dangling_references(merged: Files, unlisted: set[str], known: set[str], repair: Repair) -> None:
    """One reference to a figure or a chapter that is not there would stop the PDF."""
    for label in sorted(known - _labels({path: merged[path] for path in merged.keys() - unlisted})):
        pattern = rf"(?s)(<!--.*?-->)| \(@{label}\)|@{label}(?![\w-])"
        for path in (path for path in merged.keys() - unlisted if path.endswith((".qmd", ".md"))):
            text = re.sub(pattern, lambda found: found[1] or f"<!-- {found[0].replace('@', '')} -->", merged[path])
            if text != merged[path]:
                merged[path] = text
                repair.notes.append(f"{path}: commented out a reference to {label}, which the report does not have.")


def _withholds_links(base: Files, published: Files, signs: list[str]) -> bool:
    """Whether the author took out anything that showed single links. A file of `_report` has a packaged copy."""
    for path, released in base.items():
        shown = _seen(published.get(path, "" if path.endswith(".qmd") else released))
        if any(shown.count(sign) < _seen(released).count(sign) for sign in signs):
            return True
    return False


def edits(path: str, merged: str, new: str) -> list[str]:
    """The names, or else the first words, of a file's pieces that are the author's."""
    kind = PurePosixPath(path).suffix
    if kind == ".qmd":
        labelled = ((re.search(pages.LABEL, block), block) for block in pages.blocks(merged) if block not in new)
        names = [label[1] if label else block for label, block in labelled]
    else:
        pieces = parts.split(merged, kind) if kind in (".md", ".py", ".bib") else {}
        names = [name for name, text in pieces.items() if text.strip() not in new]
    return [textwrap.shorten(name, 40, placeholder=" …") for name in names if not name.startswith("<!--")]
