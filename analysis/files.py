"""Where the project's own files are, and how output is written."""

import re
import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PACKAGE = Path(__file__).parent
# A wheel carries the pages inside the package; a checkout has them beside it.
TEMPLATE = PACKAGE / "template" if (PACKAGE / "template").is_dir() else PACKAGE.parent
REPORT = "_report"  # the folder of a project's shared sentences, drawing code and published figures
PUBLISHED = TEMPLATE / REPORT / "published.yml"
PROJECT_FILES = ("*.qmd", "_quarto*.yml", "references.bib", "_support/*.*", f"{REPORT}/*.*", "data/README.md")
PARTIAL = ".crashfreq-partial"


def project_format(folder: Path) -> int | None:
    """The version of a project's layout, or None if the folder holds no project. Release 0.1.0 stated none."""
    config = folder / "_quarto.yml"
    if not config.is_file() or b"_support/prepare.py" not in (text := config.read_bytes()):
        return None
    stated = re.search(rb"(?m)^crashfreq-format: *(\d+)", text)
    return int(stated[1]) if stated else 1


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A scratch path that becomes `path` once it is complete, so no reader sees half a file."""
    path.parent.mkdir(parents=True, exist_ok=True)
    scratch = path.with_name(f".{uuid.uuid4().hex}{PARTIAL}")
    try:
        yield scratch
        scratch.replace(path)
    finally:
        scratch.unlink(missing_ok=True)
