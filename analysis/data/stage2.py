"""A network from a Stage 2 folder: links, traffic, collisions and optional features."""

import glob
from collections.abc import Iterator
from functools import cache
from pathlib import Path
from typing import Any

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from msgspec.structs import replace

from analysis import files, parallel
from analysis.data import plausible
from analysis.data.assemble import NOT_SELECTED, Source, assemble, refuse_duplicates
from analysis.data.cells import FLAGS, UNKNOWN, Cells, find_columns
from analysis.data.columns import as_text, is_text
from analysis.data.formats import Parquet, reading
from analysis.data.ids import connect, natural_order, numbered
from analysis.data.table import describe
from analysis.errors import InputError, nearest
from analysis.frame import BLANK, Array
from analysis.network import Network, Places
from analysis.settings import STRATA, Settings

# pandas keeps this key's value as DataFrame.attrs, so the mark survives a trip through it.
SIMULATED_MARK = {b"PANDAS_ATTRS": b'{"simulated": true}'}
_ID = "link_id"
COLUMNS = {role: role for role in ("year", *STRATA)} | {
    "aadt": "estimated_aadt",
    "length": "link_length_km",
    "road_class": "road_classification",
    "speed_limit": "speed_limit_mph_effective",
}
_POSITION = {"route": "route", "from": "from_km", "to": "to_km"}
_NO_LINK = -1


def is_simulated(file: Parquet) -> bool:
    return SIMULATED_MARK.items() <= (file.schema.metadata or {}).items()


def read_stage2(folder: Path, settings: Settings) -> Network:
    plausible.refuse_outcomes(settings.predictors, [])
    settings = replace(settings, length_unit="km", speed_unit="mph")
    tables = {file: Parquet(folder / file, file.as_posix()) for file in files.STAGE2 if (folder / file).exists()}
    with reading(folder.name):
        source = _source(folder.name, tables, settings)
    return assemble(source, settings)


def _source(name: str, tables: dict[Path, Parquet], settings: Settings) -> Source:
    def its_own(file: Path) -> Settings:
        """The settings with only those covariates and conditions that this file supplies."""
        return replace(
            settings,
            covariates=tuple(name for name in settings.covariates if _home(name, tables) == file),
            categories=tuple(name for name in settings.categories if _home(name, tables) == file),
            where={name: kept for name, kept in settings.where.items() if _home(name, tables) == file},
        )

    links, (traffic, per_row) = parallel.together(
        lambda: _Links(tables[files.LINKS], its_own(files.LINKS)),
        lambda: _traffic(tables[files.TRAFFIC], its_own(files.TRAFFIC)),
    )
    id_order, link = parallel.together(links.order, lambda: links.locate(tables[files.TRAFFIC]))
    if files.FEATURES in tables:
        links.add_features(tables[files.FEATURES], its_own(files.FEATURES))
    traffic.leave_out(link == _NO_LINK, "a link that is not in the link file")
    traffic.leave_out(per_row["year"] == UNKNOWN, "no year")
    if not links.selected.all():
        traffic.leave_out(~links.selected[link], NOT_SELECTED)
    counts, strays = _collisions(tables[files.COLLISIONS], settings, links, traffic, link, per_row["year"])
    ids, attributes = links.ids, links.attributes
    if (unknown := np.flatnonzero(link == _NO_LINK)).size:  # they need their own ids, to be listed
        extra = as_text(tables[files.TRAFFIC].read([_ID]).columns[_ID].take(unknown)).combine_chunks()
        ids, link[unknown] = pa.concat_arrays([ids, extra]), len(ids) + np.arange(len(unknown))
        rows = np.append(np.arange(len(links.ids)), np.zeros(len(unknown), int))
        attributes = {name: values[rows] for name, values in attributes.items()}
    simulated = any(map(is_simulated, tables.values()))
    return Source(name, traffic, ids, id_order, link, per_row | counts, links.places(), attributes, strays, simulated)


def _read(file: Parquet, wanted: list[str], settings: Settings, identifiers: list[str]) -> Cells:
    """A file's cells, with the rows that `where` rejects left out."""
    cells = file.read([*wanted, *settings.predictors, *settings.where])
    cells.settings, cells.identifiers = settings, identifiers
    if settings.where:
        cells.leave_out(~cells.selected(settings.where), NOT_SELECTED)
    return cells


def _traffic(file: Parquet, settings: Settings) -> tuple[Cells, dict[str, Any]]:
    if not file.rows:
        raise InputError(f"{file.name} has no rows.")
    cells = _read(file, ["year"], settings, [_ID, "year"])
    per_row = {"year": cells.years("year"), "years": np.broadcast_to(1.0, len(cells))}
    per_row |= plausible.covariates(cells, settings.predictors)
    cells.release()  # one large column at a time
    cells.columns = file.read([COLUMNS["aadt"]]).columns
    per_row = {"aadt": plausible.traffic(cells, COLUMNS["aadt"])} | per_row
    cells.release()
    return cells, per_row


def _home(column: str, tables: dict[Path, Parquet]) -> Path:
    """The file that supplies a column. The collision file never does: it lacks the zeros."""
    homes = [file for file in (files.LINKS, files.FEATURES, files.TRAFFIC) if file in tables]
    for file in homes:
        if tables[file].has(column):
            return file
    if tables[files.COLLISIONS].has(column):
        raise InputError(f"'{column}' is only in the collision file, so it is derived from the collisions.")
    usable = [header for file in homes for header in tables[file].headers if header != _ID]
    raise InputError(f"The link, feature and traffic files have no column '{column}'. {nearest(column, usable)}")


class _Links:
    """The link file, to which the other files are joined."""

    def __init__(self, file: Parquet, settings: Settings) -> None:
        strata = [role for role in STRATA if file.has(COLUMNS[role])]
        cells = _read(file, [_ID, *(COLUMNS[role] for role in ("length", *strata))], settings, [_ID])
        self.file, self.settings, self._text_ids = file, settings, is_text(cells.columns[_ID])
        if not file.rows:
            raise InputError(f"{file.name} has no rows.")
        ids = cells.columns[_ID].combine_chunks()
        self.ids, self.selected = as_text(ids), cells.live
        cells.refuse(np.asarray(self.ids.is_null()), _ID, "a blank id")
        self._joined = ids.dictionary_decode() if pa.types.is_dictionary(ids.type) else ids
        if self._joined.equals(self.ids):
            self._joined = self.ids  # one copy is enough
        self.attributes: dict[str, Any] = {"km": plausible.kilometres(cells, COLUMNS["length"])}
        for role in strata:
            self.attributes[role] = cells.labels(COLUMNS[role], FLAGS if role.startswith("is_") else None)
        self.attributes |= plausible.covariates(cells, settings.predictors)

    def places(self) -> Places:
        """Labels, positions and lines, which stay in the file until they are asked for."""
        file, settings = self.file, self.settings
        roles = {role: name for role, name in _POSITION.items() if file.has(name)}
        if len(roles) < len(_POSITION):
            roles = {role: name for role, name in roles.items() if role == "route"}
        wanted = list(find_columns(file.headers, [*settings.labels, *roles.values()], file.name))

        @cache
        def details() -> pd.DataFrame:
            return describe(_read(file, wanted, Settings(labels=settings.labels), [_ID]), roles)

        lacks_line = None
        if file.lines and _may_hold_nulls(file, file.geometry):
            lacks_line = np.concatenate([np.asarray(batch.is_null()) for batch in file.lines.batches()])
        return Places([*settings.labels, *roles], lambda names: details()[names], file.lines, lacks_line=lacks_line)

    def order(self) -> Array:
        """The links in the order of their ids. Refuses a repeated one."""
        order = natural_order(self.ids)
        ordered = self.ids.take(order)
        if pc.any(pc.equal(ordered[1:], ordered[:-1])).as_py():
            self.file.read([_ID]).refuse(
                self.ids.to_pandas().duplicated(keep=False).to_numpy(), _ID, "a duplicate link"
            )
        return order

    def _fill_in_order(self, link: Array, batches: Iterator[pa.Array]) -> bool:
        """Most files go through the links in the link file's order, once or once a year, and so need no join."""
        done, ids = 0, self._joined
        for batch in batches:
            while len(batch):
                at = done % len(ids)
                part, batch = batch[: len(ids) - at], batch[len(ids) - at :]
                if not part.equals(ids[at : at + len(part)]):
                    return False
                link[done : done + len(part)] = np.arange(at, at + len(part))
                done += len(part)
        return True

    def locate(self, file: Parquet) -> Array:
        """The position in the link file of each row's link. Refuses ids that do not join."""
        header = file.header(_ID)
        kind = file.schema.field(header).type
        if file.rows and is_text(pa.chunked_array([], kind)) != self._text_ids:
            kinds = ("integers", "text")
            raise InputError(
                f"The ids do not join: '{_ID}' is {kinds[self._text_ids]} in {self.file.name} "
                f"but {kinds[not self._text_ids]} in {file.name}. Store it the same way in both."
            )
        link = np.empty(file.rows, np.int32)
        if self._fill_in_order(link, file.batches(header)):
            return link
        link[:] = _NO_LINK
        query = f"""
            SELECT file_row_number::INTEGER AS row, position
            FROM read_parquet(?, file_row_number = true, hive_partitioning = false) AS file
            JOIN links ON file."{header}" = links.id"""
        try:
            with connect() as connection:
                connection.register("links", numbered(self._joined))
                for found in connection.sql(query, params=[glob.escape(str(file.path))]).to_arrow_reader():
                    link[found["row"].to_numpy()] = found["position"].to_numpy()
        except duckdb.Error as error:
            raise InputError(f"{file.name} cannot be read: {error}") from None
        # A file may cover a wider area than the links, or only some of them, but hardly both.
        if np.mean(link == _NO_LINK) > 0.5 and len(np.unique(link)) <= len(self.ids) / 2:
            remedy = f"Ids in {self.file.name} look like '{self.ids[0]}'."
            file.read([_ID]).refuse(link == _NO_LINK, _ID, "an id that does not join to the link file", remedy)
        return link

    def add_features(self, file: Parquet, settings: Settings) -> None:
        """The speed limit and the covariates of each link, blank for a link that the file omits."""
        speed = [COLUMNS["speed_limit"]] if file.has(COLUMNS["speed_limit"]) else []
        if not (speed or settings.predictors or settings.where):
            return
        link, cells = self.locate(file), _read(file, speed, settings, [_ID])
        rows = np.flatnonzero(link != _NO_LINK)
        if np.bincount(link[rows]).max(initial=0) > 1:
            rows = rows[np.argsort(link[rows])]
            refuse_duplicates(cells, link[rows], rows, dated=False)
        row_of = np.full(len(self.ids), -1)
        row_of[link[rows]] = rows
        if settings.where:
            self.selected &= np.append(cells.live, False)[row_of]
        read = plausible.covariates(cells, settings.predictors)
        if speed and file.rows:
            read["speed_limit"] = plausible.speeds(cells, speed[0])
        self.attributes |= {name: _spread(values, row_of) for name, values in read.items()}


def _may_hold_nulls(file: Parquet, column: str) -> bool:
    about = pq.read_metadata(file.path)
    at = [about.schema.column(at).path for at in range(about.num_columns)].index(column)
    statistics = [about.row_group(group).column(at).statistics for group in range(about.num_row_groups)]
    return any(known is None or known.null_count != 0 for known in statistics)


def _spread(values: Array | pd.Categorical, rows: Array) -> Array | pd.Categorical:
    """The values at `rows`, and a blank where that is -1."""
    if not isinstance(values, pd.Categorical):
        return np.append(values, values.dtype.type(np.nan))[rows]
    values = values if BLANK in values.categories else values.add_categories(BLANK)
    return values.take(rows, allow_fill=True, fill_value=BLANK)


def _collisions(
    file: Parquet, settings: Settings, links: _Links, traffic: Cells, link: Array, year: Array
) -> tuple[dict[str, Array], pd.DataFrame | None]:
    """Counts for each traffic row, zero where the file has none, and the file's rows that match none."""
    severity = ["fatal_count", "serious_count"] if file.has("fatal_count") and file.has("serious_count") else []
    if not file.rows:
        raise InputError(f"{file.name} has no rows, so no year's collisions are known.")
    its_settings = replace(settings, covariates=(), categories=(), where={})
    cells = _read(file, [_ID, "year", "collision_count", *severity], its_settings, [_ID, "year"])
    its_link, its_year = links.locate(file), cells.years("year")
    counts = {"collisions": cells.counts("collision_count")}
    plausible.refuse_codes(cells, "collision_count", counts["collisions"])
    if severity:
        counts["ksi"] = plausible.ksi(cells, severity[0], severity[1], "collision_count", counts["collisions"], None)
        counts["fatal"] = cells.counts(severity[0]).clip(0).astype(np.int16)
    rows = np.flatnonzero((its_link != _NO_LINK) & (its_year != UNKNOWN))
    keys = its_link[rows].astype(np.int64) << 16 | its_year[rows]
    order = np.argsort(keys)
    refuse_duplicates(cells, keys[order], rows[order], dated=True)

    has_collisions = np.zeros(len(links.ids) + 1, bool)  # the extra place is _NO_LINK's
    has_collisions[its_link[rows]] = True
    candidates = np.flatnonzero(has_collisions[link])
    found = pd.Index(keys).get_indexer(link[candidates].astype(np.int64) << 16 | year[candidates])
    targets, sources = candidates[found >= 0], rows[found[found >= 0]]
    if not len(sources):
        cells.refuse(cells.live, "year", "a link-year that does not join to the traffic file")
    recorded = np.zeros(2**15, bool)
    recorded[its_year] = True
    traffic.leave_out(~recorded[year], "a year that the collision file lacks")
    spread = {name: np.zeros(len(link), values.dtype) for name, values in counts.items()}
    for name, values in counts.items():
        spread[name][targets] = values[sources]

    lost = counts["ksi" if settings.outcome == "ksi" and severity else "collisions"].astype(int)
    lost[sources] = 0
    if not (at := np.flatnonzero(lost > 0)).size:
        return spread, None
    strays = {"link": as_text(cells.columns[_ID].take(at)).to_pandas(), "year": its_year[at], "row": at + 1}
    reason = "collisions that match no row of the traffic file"
    return spread, pd.DataFrame(strays | {"reason": reason, "collisions": lost[at]})
