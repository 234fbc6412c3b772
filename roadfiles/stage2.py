"""Roads from a Stage 2 folder: links, traffic, collisions and optional features."""

import glob
import threading
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
from msgspec.structs import replace

from roadfiles import account, parallel, values
from roadfiles.account import NO_ROW, Roads
from roadfiles.cells import origins, read_cells
from roadfiles.doubts import NOT_SELECTED, Doubt, in_use, leave_out, refuse, with_columns
from roadfiles.errors import InputError, nearest, reading
from roadfiles.formats import Parquet
from roadfiles.hindsight import refuse_outcomes
from roadfiles.ids import natural_ranks
from roadfiles.lines import NO_LINE
from roadfiles.roles import parse_roles, read_roles
from roadfiles.settings import COLLISIONS, FEATURES, LINKS, STAGE2, STRATA, TRAFFIC, FileSettings
from roadfiles.text import BLANK, COVARIATE, LABEL, Array, as_text, is_text
from roadfiles.values import UNKNOWN

# pandas keeps this key's value as DataFrame.attrs, so the mark survives a trip through it.
SIMULATED_MARK = {b"PANDAS_ATTRS": b'{"simulated": true}'}
COLUMNS = {role: role for role in ("year", *STRATA)} | {
    "aadt": "estimated_aadt",
    "length": "link_length_km",
    "road_class": "road_classification",
    "speed_limit": "speed_limit_mph_effective",
    "collisions": "collision_count",
    "fatal": "fatal_count",
    "serious": "serious_count",
    "route": "route",
    "from": "from_km",
    "to": "to_km",
}
_ID = "link_id"
_NO_LINK = -1
_ONE_JOIN_AT_A_TIME = threading.Lock()  # each uses every core, so two at once would only add their memory


def is_simulated(file: Parquet) -> bool:
    return SIMULATED_MARK.items() <= (file.schema.metadata or {}).items()


def read_stage2(folder: Path, settings: FileSettings) -> Roads:
    refuse_outcomes(settings, [])
    settings = replace(settings, length_unit="km", speed_unit="mph")
    files = {path: Parquet(folder / path, path.as_posix()) for path in STAGE2 if (folder / path).exists()}
    for path in (LINKS, TRAFFIC, COLLISIONS):
        if not files[path].rows:
            raise InputError(f"{files[path].name} has no rows.")
    keys, rows = parallel.together(
        lambda: _ids(files[LINKS]), lambda: _parsed(files, TRAFFIC, ["year", "aadt"], settings)
    )
    link, links, counts = parallel.together(
        lambda: _locate(files[TRAFFIC], keys, settings),
        lambda: _links(files, keys, settings),
        lambda: _counts(files, keys, settings),
    )
    rows = with_columns(rows, {"link": link, "years": np.broadcast_to(1.0, len(rows))})
    rows = leave_out(rows, link == _NO_LINK, "a link that is not in the link file")
    rows = leave_out(rows, rows["year"].to_numpy() == UNKNOWN, "no year")
    if not in_use(links).all():
        rows = leave_out(rows, ~in_use(links)[link], NOT_SELECTED)
    links = links.drop(columns=["file", "row", "reason"])
    _, (rows, strays) = parallel.together(
        lambda: _refuse(files[TRAFFIC], rows, account.duplicates(rows), settings),
        lambda: _with_counts(rows, counts, len(links), files[COLLISIONS], settings),
    )
    rows = account.leave_out_unusable(links, rows, settings, folder.name)
    account.refuse_false_counts(links, rows, settings, folder.name)
    left_out = pd.concat([_left_out(rows, links, files[TRAFFIC], settings), strays], ignore_index=True)
    pa.default_memory_pool().release_unused()
    simulated = any(map(is_simulated, files.values()))
    return Roads(folder.name, COLUMNS, links, rows, left_out, files[LINKS].lines, "km", "mph", simulated)


def _home(header: str, files: dict[Path, Parquet]) -> Path:
    """The file that supplies a column. The collision file never does: it lacks the zeros."""
    homes = [path for path in (LINKS, FEATURES, TRAFFIC) if path in files]
    for path in homes:
        if files[path].has(header):
            return path
    if files[COLLISIONS].has(header):
        raise InputError(f"'{header}' is only in the collision file, so it is derived from the collisions.")
    usable = [header for path in homes for header in files[path].headers if header != _ID]
    raise InputError(f"The link, feature and traffic files have no column '{header}'. {nearest(header, usable)}")


def _parsed(files: dict[Path, Parquet], path: Path, roles: list[str], settings: FileSettings) -> pd.DataFrame:
    """A file's rows, with these roles and whichever covariates, labels and conditions it supplies."""
    file, headers = files[path], {role: COLUMNS[role] for role in roles}
    headers |= {COVARIATE + name: name for name in settings.predictors if _home(name, files) == path}
    if path == LINKS:
        headers |= {LABEL + name: name for name in settings.labels}
        if not file.has("route") and file.has("road_number"):
            headers["route"] = "road_number"
    where = {name: kept for name, kept in settings.where.items() if _home(name, files) == path}
    if not (headers or where):
        return origins([file], [file.rows])
    cells, rows = read_roles([file], headers, where, settings)
    if where:
        rows = leave_out(rows, ~values.selected(cells, where, settings, file.name, headers.get("year")), NOT_SELECTED)
    return parse_roles(cells, rows, headers, settings, ["year"] if "year" in headers else [])


def _ids(file: Parquet) -> pa.Array:
    ids = pa.concat_arrays(file.batches(file.headers[file.position(_ID)]))
    return ids.dictionary_decode() if pa.types.is_dictionary(ids.type) else ids


def _refuse(file: Parquet, rows: pd.DataFrame, doubt: Doubt, settings: FileSettings) -> None:
    """Stop, quoting the ids, which are too large to have been kept."""
    if doubt.wrong.any():
        cells, _ = read_cells([file], settings, ["year", _ID] if "year" in rows else [_ID])
        refuse(rows, cells, [doubt], settings)


def _links(files: dict[Path, Parquet], keys: pa.Array, settings: FileSettings) -> pd.DataFrame:
    """The link file, with the features of each link."""
    file, ids = files[LINKS], as_text(keys)
    ids, every = keys if ids.equals(keys) else ids, origins([file], [file.rows])  # one copy is enough
    _refuse(file, every, Doubt(np.asarray(ids.is_null()), "a blank id"), settings)
    ranks, has_repeats = natural_ranks(ids)
    if has_repeats:
        _refuse(file, every, Doubt(ids.to_pandas().duplicated(keep=False).to_numpy(), "a duplicate link"), settings)
    roles = ["length", *(role for role in (*STRATA, "route") if file.has(COLUMNS[role]))]
    if (file.has("route") or file.has("road_number")) and file.has("from_km") and file.has("to_km"):
        roles += ["from", "to"]
    links = with_columns(_parsed(files, LINKS, roles, settings), {"id": ids.to_pandas(), "id_rank": ranks})
    if file.lines:
        links = with_columns(links, {"line": np.where(_lacks_shape(file), NO_LINE, np.arange(file.rows, dtype="i4"))})
    return _with_features(links, files, keys, settings) if FEATURES in files else links


def _lacks_shape(file: Parquet) -> Array:
    """Shapes stay on disk until they are needed, if the file's own statistics say that none is missing."""
    about = pq.read_metadata(file.path)
    leaves = [at for at in range(about.num_columns) if about.schema.column(at).path.split(".")[0] == file.geometry]
    statistics = [about.row_group(group).column(leaves[0]).statistics for group in range(about.num_row_groups)]
    if all(known is not None and known.null_count == 0 for known in statistics):
        return np.zeros(file.rows, bool)
    return np.concatenate([np.asarray(batch.is_null()) for batch in file.batches(file.geometry)])


def _with_features(
    links: pd.DataFrame, files: dict[Path, Parquet], keys: pa.Array, settings: FileSettings
) -> pd.DataFrame:
    """The speed limit and the covariates of each link, blank for a link that the file omits."""
    file = files[FEATURES]
    features = _parsed(
        files, FEATURES, ["speed_limit"] if file.has(COLUMNS["speed_limit"]) and file.rows else [], settings
    )
    names = features.columns.drop(["file", "row", "reason"])
    selects = any(_home(name, files) == FEATURES for name in settings.where)
    if not (len(names) or selects):
        return links
    link = _locate(file, keys, settings)
    joined = leave_out(with_columns(origins([file], [file.rows]), {"link": link}), link == _NO_LINK, "no link")
    _refuse(file, joined, account.duplicates(joined), settings)
    row_of = np.full(len(links) + 1, -1, np.int32)  # the extra place is _NO_LINK's
    row_of[link] = np.arange(len(link))
    if selects:
        links = leave_out(links, ~np.append(in_use(features), False)[row_of[:-1]], NOT_SELECTED)
    return with_columns(links, {name: _spread(features[name], row_of[:-1]) for name in names})


def _spread(column: pd.Series, rows: Array) -> Array | pd.Categorical:
    """The values at `rows`, and a blank where that is -1."""
    if column.dtype != "category":
        return pd.api.extensions.take(column.to_numpy(), rows, allow_fill=True)
    levels = column.array if BLANK in column.cat.categories else column.array.add_categories(BLANK)
    return levels.take(rows, allow_fill=True, fill_value=BLANK)


def _locate(file: Parquet, keys: pa.Array, settings: FileSettings) -> Array:
    """The position in the link file of each row's link. Refuses ids that do not join."""
    header = file.headers[file.position(_ID)]
    if file.rows and is_text(file.schema.field(header).type) != is_text(keys.type):
        ours, theirs = ("text", "integers") if is_text(keys.type) else ("integers", "text")
        raise InputError(
            f"The ids do not join: '{_ID}' is {ours} in {LINKS.as_posix()} but {theirs} in {file.name}. "
            "Store it the same way in both."
        )
    link = _in_step(file.batches(header), keys, file.rows)
    if link is not None:
        return link
    link = _joined(file, header, keys)
    # A file may cover a wider area than the links, or only some of them, but hardly both.
    if np.mean(link == _NO_LINK) > 0.5 and len(np.unique(link)) <= len(keys) / 2:
        remedy = f"Ids in {LINKS.as_posix()} look like '{keys[0]}'."
        doubt = Doubt(link == _NO_LINK, "an id that does not join to the link file", remedy)
        _refuse(file, origins([file], [file.rows]), doubt, settings)
    return link


def _joined(file: Parquet, header: str, keys: pa.Array) -> Array:
    import duckdb

    link = np.full(file.rows, _NO_LINK, np.int32)
    links = pa.table({"id": keys, "position": np.arange(len(keys), dtype=np.int32)})
    query = f"""
        SELECT file_row_number::INTEGER AS row, position
        FROM read_parquet(?, file_row_number = true, hive_partitioning = false) AS file
        JOIN links ON file."{header}" = links.id"""
    # It downloads nothing and leaves no files.
    config: Any = {"threads": parallel.threads(), "autoinstall_known_extensions": False, "temp_directory": ""}
    with _ONE_JOIN_AT_A_TIME, reading(file.name, (duckdb.Error,)), duckdb.connect(config=config) as connection:
        connection.execute("SET enable_progress_bar = false")
        connection.register("links", pa.Table.from_batches(links.to_batches(100_000)))  # for its threads to share
        for found in connection.sql(query, params=[glob.escape(str(file.path))]).to_arrow_reader():
            link[found["row"].to_numpy()] = found["position"].to_numpy()
    return link


def _in_step(batches: Iterator[pa.Array], keys: pa.Array, size: int) -> Array | None:
    """Most files follow the link file's order, once a year or with each link's years together, and need no join."""
    link, done, last = np.empty(size, np.int32), 0, -1
    for batch in batches:
        if batch.type != keys.type:
            return None
        places = np.arange(last + 1, last + 1 + len(batch), dtype=np.int32)
        if not batch.equals(keys[last + 1 : last + 1 + len(batch)]):
            before = pa.concat_arrays([keys[last : last + 1] if done else pa.nulls(1, keys.type), batch[:-1]])
            is_next = pc.not_equal(batch, before).fill_null(True).to_numpy(zero_copy_only=False)
            places = (last + is_next.cumsum()) % len(keys)
            if not batch.equals(keys.take(places)):
                return None
        link[done : done + len(batch)] = places
        done, last = done + len(batch), int(places[-1])
    return link


def _counts(files: dict[Path, Parquet], keys: pa.Array, settings: FileSettings) -> pd.DataFrame:
    """The collision file's rows. Those without a link or a year are left out."""
    file = files[COLLISIONS]
    severity = ["fatal", "serious"] if file.has(COLUMNS["fatal"]) and file.has(COLUMNS["serious"]) else []
    counts = _parsed(files, COLLISIONS, ["year", "collisions", *severity], settings)
    counts = with_columns(counts, {"link": _locate(file, keys, settings)})
    counts = leave_out(counts, (counts["link"] == _NO_LINK).to_numpy() | (counts["year"] == UNKNOWN), NO_ROW)
    _refuse(file, counts, account.duplicates(counts), settings)
    return counts


def _with_counts(
    rows: pd.DataFrame, counts: pd.DataFrame, links: int, file: Parquet, settings: FileSettings
) -> tuple[pd.DataFrame, pd.DataFrame | None]:
    """The traffic rows with their counts, zero where the file has none, and the collisions that match no row."""
    link, year, listed = rows["link"].to_numpy(), rows["year"].to_numpy(), counts[in_use(counts)]
    has_collisions = np.zeros(links + 1, bool)  # the extra place is _NO_LINK's
    has_collisions[listed["link"]] = True
    candidates = np.flatnonzero(has_collisions[link])
    keys = pd.Index(listed["link"].to_numpy(np.int64) << 16 | listed["year"].to_numpy())
    found = keys.get_indexer(link[candidates].astype(np.int64) << 16 | year[candidates])
    targets, sources = candidates[found >= 0], listed.index[found[found >= 0]]
    if not len(sources):
        doubt = Doubt(np.ones(file.rows, bool), "a link-year that does not join to the traffic file")
        _refuse(file, origins([file], [file.rows]).assign(year=0), doubt, settings)
    is_recorded = np.zeros(2**15, bool)
    is_recorded[counts["year"]] = True
    if not is_recorded[year.min() : year.max() + 1].all() or year.min() < 0:
        rows = leave_out(rows, ~is_recorded[year], "a year that the collision file lacks")
    spread = {
        name: np.zeros(len(rows), counts[name].dtype) for name in ("collisions", "ksi", "fatal") if name in counts
    }
    for name, column in spread.items():
        column[targets] = counts[name].to_numpy()[sources]

    lost = counts.assign(collisions=account.outcome(counts, settings, file.name)).drop(sources).query("collisions > 0")
    if lost.empty:
        return with_columns(rows, spread), None
    ids = as_text(_ids(file).take(lost.index.to_numpy())).to_pylist()
    return with_columns(rows, spread), lost[["row", "year", "collisions"]].assign(link=ids, reason=NO_ROW)


def _left_out(rows: pd.DataFrame, links: pd.DataFrame, file: Parquet, settings: FileSettings) -> pd.DataFrame:
    """A row whose link is not in the link file is listed under its own id."""
    link, ids = rows["link"].to_numpy(), links["id"]
    if len(unknown := np.flatnonzero(link == _NO_LINK)):
        link = link.copy()
        link[unknown] = len(ids) + np.arange(len(unknown))
        ids = pd.concat([ids, as_text(_ids(file).take(unknown)).to_pandas()])
    return account.left_out(with_columns(rows, {"link": link}), ids, settings, file.name)
