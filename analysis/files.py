"""Where the project's own files are, and how output is written."""

import uuid
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

PACKAGE = Path(__file__).parent
# A wheel carries the pages inside the package; a checkout has them beside it.
TEMPLATE = PACKAGE / "template" if (PACKAGE / "template").is_dir() else PACKAGE.parent
PUBLISHED = TEMPLATE / "data" / "published.yml"
PARTIAL = ".crashfreq-partial"

LINKS = Path("processed/shapefiles/openroads.parquet")
TRAFFIC = Path("models/aadt_estimates.parquet")
COLLISIONS = Path("features/road_link_annual.parquet")
FEATURES = Path("features/network_features.parquet")
STAGE2 = (LINKS, TRAFFIC, COLLISIONS, FEATURES)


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
