"""A network as the analyses see it: the frame, an account of what was read, and where its links are."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
import pandas as pd
import pyarrow as pa

from analysis.data.places import Lines, hilbert_distance
from analysis.frame import Array, Frame
from analysis.settings import STRATA

__all__ = ["COVID_YEARS", "STRATA", "Account", "Exclusion", "Network", "Places"]

COVID_YEARS = (2020, 2021)
POSITION = ["route", "from", "to"]


@dataclass(frozen=True)
class Exclusion:
    reason: str
    rows: int
    collisions: int


@dataclass(frozen=True)
class Account:
    """What was read, what is used and what was left out."""

    source: str
    simulated: bool
    rows: int
    links: int
    collisions: int
    zeros: int
    years: tuple[int, ...]
    periods: tuple[float, float]  # the shortest and longest that a row covers, in years
    speed_unit: str | None
    exclusions: tuple[Exclusion, ...]
    length_unit: str
    outcome: str  # "all" or "ksi"
    where: dict[str, tuple[str, ...]]
    imputed: dict[str, int]  # for each covariate with blanks, the rows that took its median
    constant: tuple[str, ...]  # covariates that do not vary
    labels: tuple[str, ...]
    has_positions: bool
    has_lines: bool
    bad_lines: int  # links used whose shape is missing, empty or bad
    records: dict[str, int]  # crash records by what became of them
    match_distances: dict[str, float]  # from records to their lines, in metres

    @property
    def rows_excluded(self) -> int:
        return sum(exclusion.rows for exclusion in self.exclusions)

    @property
    def collisions_excluded(self) -> int:
        return sum(exclusion.collisions for exclusion in self.exclusions)


@dataclass(frozen=True)
class Places:
    """What a source says about each of its entries: the rows of a table, or the links of a Stage 2 folder."""

    names: list[str]  # which of the user's labels and of POSITION it has
    read: Callable[[list[str]], pd.DataFrame]
    lines: Lines | None = None
    line: Array | None = None  # each entry's place in `lines`, where that is not its own
    lacks_line: Array | None = None
    by_row: bool = False


@dataclass(frozen=True, eq=False)
class Network:
    frame: Frame
    ids: pa.Array  # the user's id of each link number
    account: Account
    _excluded: Callable[[], pd.DataFrame]
    _places: Places
    _link_entries: Array  # for each link number, its latest entry in `_places`
    _row_entries: Array | None  # the same for each frame row, where positions are held by row

    def excluded(self) -> pd.DataFrame:
        """A line for every row left out: link, year, row, reason and collisions, and the file if there are several."""
        return self._excluded()

    def along(self) -> Array | None:
        """Each link's rank along the network, or None if no places are known."""
        lines = self._places.lines
        if self.account.has_positions:
            known = self._details(["route", "from"], self._link_entries)
            keys = [known["from"].to_numpy(), known["route"].cat.codes.to_numpy()]
        elif lines:
            keys = [hilbert_distance(lines.centres(self._line_of(self._link_entries)))]
        elif "route" in self._places.names:
            keys = [self._link_entries, self._details(["route"], self._link_entries)["route"].cat.codes.to_numpy()]
        else:
            return None
        rank = np.empty(len(self.ids), np.int32)
        rank[np.lexsort(keys)] = np.arange(len(rank))
        return rank

    def positions(self) -> pd.DataFrame | None:
        """route, from, to and link: for each frame row, or for each link where the source holds them by link."""
        if not self.account.has_positions:
            return None
        if self._row_entries is None:
            return self._details(POSITION, self._link_entries).assign(link=np.arange(len(self.ids), dtype=np.int32))
        return self._details(POSITION, self._row_entries).assign(link=self.frame["link"])

    def labels(self, links: Array) -> pd.DataFrame:
        """The user's labels, and route, from and to where known, from each link's latest row."""
        details = self._details(self._places.names, self._link_entries[links])
        return details.astype(dict.fromkeys(details.select_dtypes("category"), "str"))

    def lines(self, links: Array) -> tuple[Array, str] | None:
        """Shapely lines, None where a link has none, and their CRS."""
        lines = self._places.lines
        return None if lines is None else (lines.take(self._line_of(self._link_entries[links])), lines.crs)

    def _line_of(self, entries: Array) -> Array:
        return entries if self._places.line is None else self._places.line[entries]

    def _details(self, names: list[str], entries: Array) -> pd.DataFrame:
        if not names:
            return pd.DataFrame(index=range(len(entries)))
        return self._places.read(names).take(entries).reset_index(drop=True)
