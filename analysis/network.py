"""A network as the analyses see it: the frame, an account of what was read, and where its links are."""

import tempfile
import weakref
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
from msgspec.structs import replace

from analysis import coding
from analysis.frame import COVARIATE, Array, Frame
from analysis.settings import STRATA, Settings
from roadfiles.account import NO_ROW, Roads
from roadfiles.lines import NO_LINE, Lines, hilbert_distance
from roadfiles.settings import Names
from roadfiles.text import LABEL, categorical
from roadfiles.values import UNKNOWN

__all__ = ["STRATA", "Account", "Exclusion", "Network", "load"]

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
    crash_files: tuple[str, ...] = ()

    @property
    def rows_excluded(self) -> int:
        return sum(exclusion.rows for exclusion in self.exclusions)

    @property
    def collisions_excluded(self) -> int:
        return sum(exclusion.collisions for exclusion in self.exclusions)


@dataclass(frozen=True, eq=False)
class Network:
    frame: Frame
    account: Account
    records: pd.DataFrame | None  # a line for every crash record read
    record_crs: tuple[str, str] | None  # of their x and y, and of their east and north
    _ids: tuple[pd.Series, Array]  # the source's ids, and the position among them of each link number
    _left_out: pd.DataFrame
    _places: pd.DataFrame  # for each link number, from its latest row: labels, line and POSITION, where known
    _positions: pd.DataFrame | None  # POSITION for each frame row, where the source holds them by row
    _lines: Lines | None
    _headers: Mapping[str, Names]

    @cached_property
    def ids(self) -> pa.Array:
        """The user's id of each link number."""
        return pa.chunked_array(pa.array(self.ids_of(slice(None)))).combine_chunks()

    def ids_of(self, links: Array | slice) -> pd.Series:
        ids, positions = self._ids
        return ids.take(positions[links]).reset_index(drop=True)

    def excluded(self) -> pd.DataFrame:
        """A line for every row left out: link, year, row, reason and collisions, and the file if there are several."""
        lost = self._left_out
        files = ["file"] if len(lost["file"].cat.categories) > 1 else []
        lost = lost[["link", "year", "row", "reason", "collisions", *files]].reset_index(drop=True)
        numbers = {name: lost[name].astype("Int64").mask(lost[name] == UNKNOWN) for name in ("year", "collisions")}
        return lost.astype({"link": "str", "reason": "str", "row": int}).assign(**numbers)

    def along(self) -> Array | None:
        """Each link's rank along the network, or None if no places are known."""
        places = self._places
        if self.account.has_positions:
            order = np.lexsort([places["from"].to_numpy(), places["route"].cat.codes.to_numpy()])
        elif self._lines:
            order = _stable_order(hilbert_distance(self._centres))
        elif "route" in places and "row" in places:  # a table usually lists a route's links in order
            order = np.lexsort([places["row"].to_numpy(), places["route"].cat.codes.to_numpy()])
        else:
            return None
        rank = np.empty(len(order), np.int32)
        rank[order] = np.arange(len(order), dtype=np.int32)
        return rank

    def centres(self) -> tuple[Array, str] | None:
        """The x and y half-way between the ends of each link's line, NaN where it has none, and their CRS."""
        return (self._centres, self._lines.crs) if self._lines and self._lines.crs else None

    @cached_property
    def _centres(self) -> Array:
        assert self._lines
        line = self._places["line"].to_numpy()
        centres = self._lines.middles().take(line, axis=0)
        centres[line == NO_LINE] = np.nan
        return centres

    def positions(self) -> pd.DataFrame | None:
        """route, from, to and link: for each frame row, or for each link where the source holds them by link."""
        if not self.account.has_positions:
            return None
        if self._positions is None:
            return self._places[POSITION].assign(link=np.arange(self.frame.link_count, dtype=np.int32))
        return self._positions.assign(link=self.frame["link"])

    def labels(self, links: Array) -> pd.DataFrame:
        """The user's labels, and route, from and to where known, from each link's latest row."""
        labels = {name.removeprefix(LABEL): name for name in self._places if name.startswith(LABEL)}
        labels |= {name: name for name in POSITION if name in self._places}
        places = self._places.take(links).reset_index(drop=True)
        details = pd.DataFrame({header: places[name] for header, name in labels.items()}, places.index)
        return details.astype(dict.fromkeys(details.select_dtypes("category"), "str"))

    def lines(self, links: Array) -> tuple[Array, str] | None:
        """Shapely lines, None where a link has none, and their CRS. Lines without one can only tell neighbours."""
        if not (self._lines and self._lines.crs):
            return None
        return self._lines.take(self._places["line"].to_numpy()[links]), self._lines.crs

    def new_rows(self, data: str | Path | pd.DataFrame, settings: Settings) -> tuple[Frame, pd.DataFrame, pd.DataFrame]:
        """Rows to predict for: their frame, their own columns, and masks of those unlike the fitted rows, by column."""
        from roadfiles.read import new_headers, read_new_rows

        frame = self.frame
        headers = new_headers(settings, self._headers)
        headers = {role: header for role, header in headers.items() if role in frame or role not in ("year", *STRATA)}
        categories = tuple(name for name in settings.predictors if COVARIATE + name in frame.levels)
        settings = replace(settings, length_unit=self.account.length_unit, categories=categories)
        needed = [
            role
            for role in headers
            if role != "speed_limit" and (frame.varies(role) or frame.varies(f"{role} missing"))
        ]
        rows, own, outside = read_new_rows(Path(data) if isinstance(data, str) else data, headers, needed, settings)
        new, unseen = coding.like(frame, rows, headers, settings)
        flags = {name: np.asarray(outside.get(name, False)) | unseen.get(name, False) for name in [*outside, *unseen]}
        return new, own, pd.DataFrame(flags, rows.index, dtype=bool)


def _stable_order(keys: Array) -> Array:
    """As a stable argsort of 32-bit keys. With its position in the low bits, each key sorts far quicker."""
    packed = keys.astype(np.uint64) << 32 | np.arange(len(keys), dtype=np.uint64)
    return np.sort(packed).astype(np.uint32)


def load(settings: Settings, table: pd.DataFrame | None = None) -> Network:
    """The network in `table`, or that the settings name, or else the simulated one."""
    from roadfiles.read import read_roads

    if table is not None or settings.data is not None:
        network = _network(read_roads(settings, table), settings)
        pa.default_memory_pool().release_unused()
        return network
    from analysis.simulate import simulate

    scratch = tempfile.TemporaryDirectory()
    folder = Path(scratch.name, "default network")
    simulate(folder, seed=settings.seed)
    network = _network(read_roads(replace(settings, data=str(folder))), settings)
    weakref.finalize(network, scratch.cleanup)  # its lines stay on disk until they are asked for
    return network


def _network(roads: Roads, settings: Settings) -> Network:
    rows, links, crashes = roads.rows, roads.links, roads.crashes
    coded = coding.code(links, rows, settings.outcome, roads.name)
    frame = coded.frame
    places = _places(rows, coded.latest).assign(row=coded.latest) if "km" in rows else _places(links, coded.links)
    shortest, longest = np.exp(frame.span("log_years")).round(6).tolist()
    records = None if crashes is None else _records(roads, crashes.records, coded)
    statuses = {} if records is None else records["status"].value_counts(sort=False).to_dict()
    account = Account(
        source=roads.name,
        simulated=roads.simulated,
        rows=len(frame),
        links=frame.link_count,
        collisions=frame.collisions,
        zeros=len(frame) - int(np.count_nonzero(frame["collisions"])),
        years=coded.years,
        periods=(shortest, longest),
        speed_unit=roads.speed_unit,
        exclusions=_exclusions(roads.left_out),
        length_unit=roads.length_unit,
        outcome=settings.outcome,
        where=settings.where,
        imputed=coded.imputed,
        constant=tuple(name for name in settings.predictors if not frame.varies(COVARIATE + name)),
        labels=settings.labels,
        has_positions="from" in places,
        has_lines=bool(roads.lines and roads.lines.crs),
        bad_lines=int((places["line"] == NO_LINE).sum()) if "line" in places else 0,
        records={status: count for status, count in statuses.items() if count},
        match_distances=crashes.distances if crashes else {},
        crash_files=crashes.files if crashes else (),
    )
    ids = links["id"], coded.links
    positions = rows[POSITION].take(coded.rows).reset_index(drop=True) if "from" in rows else None
    crs = crashes.crs if crashes else None
    return Network(frame, account, records, crs, ids, roads.left_out, places, positions, roads.lines, roads.columns)


def _places(table: pd.DataFrame, at: Array) -> pd.DataFrame:
    names = [name for name in table if name.startswith(LABEL) or name in (*POSITION, "line")]
    return table[names].take(at).reset_index(drop=True)


def _exclusions(left_out: pd.DataFrame) -> tuple[Exclusion, ...]:
    return tuple(
        Exclusion(str(reason), 0 if reason == NO_ROW else len(counts), int(counts.clip(0).sum()))
        for reason, counts in left_out.groupby("reason")["collisions"]
    )


def _records(roads: Roads, records: pd.DataFrame, coded: coding.Coded) -> pd.DataFrame:
    """The records with their places in the frame, and the id of the row that each matched, even one left out."""
    road_row = records["road_row"].to_numpy()
    frame_row = np.full(len(roads.rows) + 1, -1, np.int32)  # the extra place is that of a record without a row
    frame_row[coded.rows] = np.arange(len(coded.rows))
    frame_row = np.where(records["status"] == "used", frame_row[road_row], -1)
    matched, link = np.unique(roads.rows["link"].to_numpy()[road_row], return_inverse=True)
    link_id = pd.Series(categorical(link, roads.links["id"].take(matched)), records.index).mask(road_row < 0)
    link = np.where(frame_row < 0, -1, coded.frame["link"][frame_row])
    return records.drop(columns="road_row").assign(link=link, frame_row=frame_row, link_id=link_id)
