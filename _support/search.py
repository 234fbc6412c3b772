"""Quarto runs this after rendering. It keeps code, TeX and each page's hidden bibliography out of the search index."""

import json
import os
import re
from pathlib import Path

UNSEARCHED = (
    r'<details class="code-fold">.*?</details>',
    r"<annotation .*?</annotation>",
    r'<div id="refs"[^>]*display: none.*',
    r"<(header|script|style|h2)\b.*?</\1>",
)


def section_texts(page: Path) -> dict[str, str]:
    """The text of each section by its id, still escaped. What comes before the first has the id ''."""
    body = re.sub(r"(?s)\A.*?<main\b[^>]*>", "", page.read_text(encoding="utf-8")).partition("</main>")[0]
    for pattern in UNSEARCHED:
        body = re.sub(pattern, " ", body, flags=re.DOTALL)
    opening, *rest = re.split(r'<section id="([^"]+)" class="level2[^>]*>', body)
    sections = {"": opening} | dict(zip(rest[::2], rest[1::2], strict=True))
    return {name: " ".join(re.sub(r"<[^>]*>", "", html).split()) for name, html in sections.items()}


def rendered() -> list[Path]:
    listing = os.environ.get("QUARTO_USE_FILE_FOR_PROJECT_OUTPUT_FILES")
    names = Path(listing).read_text(encoding="utf-8") if listing else os.environ["QUARTO_PROJECT_OUTPUT_FILES"]
    return [Path(name).resolve() for name in names.splitlines()]


site = Path(os.environ["QUARTO_PROJECT_OUTPUT_DIR"]).resolve()
index = site / "search.json"
if index.exists():
    entries = json.loads(index.read_text(encoding="utf-8"))
    pages = {page.relative_to(site).as_posix(): section_texts(page) for page in rendered() if page.suffix == ".html"}
    for entry in entries:
        name, _, anchor = entry["href"].partition("#")
        if name in pages:
            entry["text"] = pages[name].get(anchor, "")
    index.write_text(json.dumps(entries, ensure_ascii=False), encoding="utf-8")
