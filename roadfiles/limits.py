"""Sizes past which input is refused. docs/input.md lists them."""

from roadfiles.errors import InputError

ROWS = 100_000_000
COUNT = 100_000
YEARS = 200
LEVELS = 200
LEVELS_IN_ALL = 500
COVARIATES = 50
TEXT_BYTES = 16 * 2**30
WORKBOOK_BYTES = 2**30
COMPRESSION_RATIO = 200
SETTINGS_BYTES = 2**16
PUBLISHED_RANKS = 5000
SHAPES = 10_000_000
GIS_BYTES = 4 * 2**30
WORKBOOK_CELLS = 30_000_000


def enforce(size: float, limit: int, what: str) -> None:
    if size > limit:
        raise InputError(f"{what}: {size:,.0f} is over the limit of {limit:,}.")
