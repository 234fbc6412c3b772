"""A network from a Stage 2 folder: links, traffic, collisions and optional features."""

import glob
from pathlib import Path

import duckdb
import numpy as np
import pandas as pd
import pyarrow as pa

from analysis import files, parallel
from analysis.data.cells import UNKNOWN, Cells, as_text, is_text
from analysis.data.formats import Parquet, reading
from analysis.data.frame import BLANK, COVARIATE, Array
from analysis.data.ids import connect, numbered
from analysis.data.network import (
    Exclusion,
    Network,
    Source,
    Values,
    assemble,
    checked_km,
    refuse_duplicates,
    refuse_outcomes,
)
from analysis.errors import InputError, nearest
from analysis.settings import Settings

# pandas keeps this key's value as DataFrame.attrs, so the mark survives a trip through it.
SIMULATED_MARK = {b"PANDAS_ATTRS": b'{"simulated": true}'}
_ID, _SPEED = "link_id", "speed_limit_mph_effective"
_NO_LINK = -1


def is_simulated(file: Parquet) -> bool:
    return SIMULATED_MARK.items() <= (file.schema.metadata or {}).items()


def read_stage2(folder: Path, settings: Settings) -> Network:
    refuse_outcomes(settings.covariates, [])
    tables = {file: Parquet(folder / file, file.as_posix()) for file in files.STAGE2 if (folder / file).exists()}
    with reading(folder.name):
        source = _source(folder.name, tables, settings.covariates)
    pa.default_memory_pool().release_unused()
    return assemble(source)


def _source(name: str, tables: dict[Path, Parquet], covariates: tuple[str, ...]) -> Source:
    homes = {covariate: _home(covariate, tables) for covariate in covariates}
    asked = {file: [covariate for covariate in homes if homes[covariate] == file] for file in files.STAGE2}
    links = _Links(tables[files.LINKS], asked[files.LINKS])
    link, (traffic, year, per_row), features = parallel.together(
        lambda: links.locate(tables[files.TRAFFIC]),
        lambda: _traffic(tables[files.TRAFFIC], asked[files.TRAFFIC]),
        lambda: links.features(tables[files.FEATURES], asked[files.FEATURES]) if files.FEATURES in tables else {},
    )
    unusable = {"a link that is not in the link file": link == _NO_LINK, "no year": year == UNKNOWN}
    counts, unmatched = _collisions(tables[files.COLLISIONS], links, link, year)
    return Source(
        *(name, traffic, links.ids, link.clip(0), per_row | counts, links.attributes | features, unusable),
        exclusions=[Exclusion("collisions that match no row of the traffic file", 0, unmatched)],
        simulated=any(map(is_simulated, tables.values())),
        speed_unit="mph",
    )


def _traffic(file: Parquet, covariates: list[str]) -> tuple[Cells, Array, dict[str, Values]]:
    cells = file.read(["year", "estimated_aadt", *covariates])
    cells.identifiers = [_ID, "year"]
    year = cells.years("year")
    per_row = {"aadt": cells.numbers("estimated_aadt", whole=True), "year": year}
    per_row |= {"years": np.broadcast_to(1.0, len(year))}
    per_row |= {COVARIATE + name: cells.covariate(name) for name in covariates}
    cells.release()
    return cells, year, per_row


def _home(covariate: str, tables: dict[Path, Parquet]) -> Path:
    """The file that supplies a covariate. The collision file never does: it lacks the zeros."""
    homes = [file for file in (files.LINKS, files.FEATURES, files.TRAFFIC) if file in tables]
    for file in homes:
        if covariate != _ID and tables[file].has(covariate):
            return file
    usable = [header for file in homes for header in tables[file].headers if header != _ID]
    raise InputError(
        f"No link, feature or traffic column '{covariate}' can be a covariate. {nearest(covariate, usable)}"
    )


class _Links:
    """The link file, to which the other files are joined."""

    def __init__(self, file: Parquet, covariates: list[str]) -> None:
        optional = [n for n in ("road_classification", "form_of_way", "is_trunk", "is_primary") if file.has(n)]
        cells = file.read([_ID, "link_length_km", *optional, *covariates])
        cells.identifiers = [_ID]
        self.file, self._text_ids = file, is_text(cells.columns[_ID])
        if not file.rows:
            raise InputError(f"{file.name} has no rows.")
        ids = cells.columns[_ID]
        self.ids = as_text(ids).combine_chunks()
        cells.refuse(self.ids.is_null().to_numpy(zero_copy_only=False), _ID, "a blank id")
        self._joined = ids.cast(pa.string()) if self._text_ids else ids
        self._refuse_repeats(cells)
        self.attributes: dict[str, Values] = {"km": checked_km(cells, "link_length_km", "km", 1.0)}
        for name in optional:
            read = cells.flags if name.startswith("is_") else cells.labels
            self.attributes[name.replace("classification", "class")] = read(name)
        self.attributes |= {COVARIATE + name: cells.covariate(name) for name in covariates}

    def _refuse_repeats(self, cells: Cells) -> None:
        with connect() as connection:
            connection.register("links", numbered(self.ids))
            repeated = connection.execute("SELECT count(DISTINCT id) < count(*) FROM links").fetchall()[0][0]
        if repeated:
            cells.refuse(self.ids.to_pandas().duplicated(keep=False).to_numpy(), _ID, "a duplicate link")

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
        link = np.full(file.rows, _NO_LINK, np.int32)
        if not file.rows:
            return link
        query = f"""
            SELECT file_row_number::INTEGER AS row, position
            FROM read_parquet(?, file_row_number = true, hive_partitioning = false) AS file
            JOIN links ON file."{header}" = links.id"""
        try:
            with connect() as connection:
                connection.register("links", numbered(self._joined))
                found = connection.execute(query, [glob.escape(str(file.path))]).fetchnumpy()
        except duckdb.Error as error:
            raise InputError(f"{file.name} cannot be read: {error}") from None
        link[found["row"]] = found["position"]
        # A file may cover a wider area than the links, or only some of them, but hardly both.
        if len(found["row"]) < file.rows / 2 and len(np.unique(found["position"])) < len(self.ids) / 2:
            remedy = f"Ids in {self.file.name} look like '{self.ids[0]}'."
            file.read([_ID]).refuse(link == _NO_LINK, _ID, "an id that does not join to the link file", remedy)
        return link

    def features(self, file: Parquet, covariates: list[str]) -> dict[str, Values]:
        """The speed limit and the covariates of each link, blank for a link that the file omits."""
        wanted = [*covariates, *([_SPEED] if file.has(_SPEED) else [])]
        if not wanted:
            return {}
        link, cells = self.locate(file), file.read(wanted)
        cells.identifiers = [_ID]
        rows = np.flatnonzero(link != _NO_LINK)
        if np.bincount(link[rows]).max(initial=0) > 1:
            rows = rows[np.argsort(link[rows])]
            refuse_duplicates(cells, link[rows], rows)
        row_of = np.full(len(self.ids), -1)
        row_of[link[rows]] = rows
        read = {COVARIATE + name: cells.covariate(name) for name in covariates}
        read |= {"speed_limit": cells.speeds(_SPEED)} if file.has(_SPEED) else {}
        return {name: _spread(values, row_of) for name, values in read.items()}


def _spread(values: Values, rows: Array) -> Values:
    """The values at `rows`, and a blank where that is -1."""
    if not isinstance(values, pd.Categorical):
        return np.append(values, values.dtype.type(np.nan))[rows]
    values = values if BLANK in values.categories else values.add_categories(BLANK)
    return values.take(rows, allow_fill=True, fill_value=BLANK)


def _collisions(file: Parquet, links: _Links, link: Array, year: Array) -> tuple[dict[str, Values], int]:
    """Counts for each traffic row, zero where the file has none, and the collisions left over."""
    severity = ["fatal_count", "serious_count"] if file.has("fatal_count") and file.has("serious_count") else []
    cells = file.read([_ID, "year", "collision_count", *severity])
    cells.identifiers = [_ID, "year"]
    counts = {"collisions": cells.counts("collision_count")}
    if severity:
        counts["ksi"] = cells.ksi(severity[0], severity[1], "collision_count")
    its_link, its_year = links.locate(file), cells.years("year")
    rows = np.flatnonzero((its_link != _NO_LINK) & (its_year != UNKNOWN))
    keys = its_link[rows].astype(np.int64) << 16 | its_year[rows]
    order = np.argsort(keys)
    refuse_duplicates(cells, keys[order], rows[order])

    has_collisions = np.zeros(len(links.ids) + 1, bool)  # the extra place is _NO_LINK's
    has_collisions[its_link[rows]] = True
    candidates = np.flatnonzero(has_collisions[link])
    found = pd.Index(keys).get_indexer(link[candidates].astype(np.int64) << 16 | year[candidates])
    targets, sources = candidates[found >= 0], rows[found[found >= 0]]
    if len(cells) and not len(sources):
        cells.refuse(np.ones(len(cells), bool), "year", "a link-year that does not join to the traffic file")
    spread: dict[str, Values] = {}
    for name, values in counts.items():
        spread[name] = np.zeros(len(link), np.int32)
        spread[name][targets] = values[sources]
    known = counts["collisions"].clip(0)
    return spread, int(known.sum() - known[sources].sum())
