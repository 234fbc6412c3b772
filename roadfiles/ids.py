"""Link ids: made from a table's columns, and put in an order that a file's layout cannot change."""

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from roadfiles.settings import KM_PER_UNIT
from roadfiles.text import Array, distinct

_SAME_PLACE_KM, _COARSEST_ROUNDING_KM = 0.002, 0.081


def natural_ranks(ids: pa.Array) -> tuple[Array, bool]:
    """Each text id's rank, with 2 before 10 whether or not they are padded, and whether any id is repeated."""
    order, repeats = _order_of_random_ids(ids), False
    if order is None:
        bare = pc.utf8_ltrim(ids, "0")
        keys = pa.table({"length": pc.binary_length(bare), "bare": bare, "id": ids})
        order = pc.sort_indices(keys, [(name, "ascending") for name in keys.column_names]).to_numpy()
        ordered = ids.take(order)
        repeats = bool(pc.any(pc.equal(ordered[1:], ordered[:-1])).as_py())
    ranks = np.empty(len(order), np.int32)
    ranks[order] = np.arange(len(order), dtype=np.int32)
    return ranks, repeats


def _order_of_random_ids(ids: pa.Array) -> Array | None:
    """Long ids of one width mostly differ in their first eight bytes, which sort quickly as one number."""
    shortest, longest = (width.as_py() for width in pc.min_max(pc.binary_length(ids)).values())
    if shortest != longest or shortest < 16:
        return None
    content = ids.cast(pa.binary(longest)).buffers()[1]
    whole = np.frombuffer(content, f"S{longest}", len(ids))
    starts = np.ndarray(len(ids), ">u8", content, strides=longest).astype(np.uint64)
    if len(np.unique(starts[:1000])) < 0.9 * len(starts[:1000]):
        return None
    order = np.argsort(starts)
    same = np.flatnonzero(np.diff(starts[order]) == 0)
    tied = np.union1d(same, same + 1)
    order[tied] = order[tied][np.argsort(whole[order[tied]])]
    return None if (whole[order[same]] == whole[order[same + 1]]).any() else order


def same_starts(route: pd.Series, start: Array, year: Array, unit: str) -> Array:
    """The rows' starts, where those that differ only as each year's file rounded them take the latest year's."""
    rows = pd.DataFrame({"route": distinct(route)[0], "start": start, "year": year})[np.isfinite(start)]
    if rows["year"].nunique() < 2:
        return start
    rounding = min(rows.groupby("year")["start"].agg(_last_place).max() / 2, _COARSEST_ROUNDING_KM / KM_PER_UNIT[unit])
    reach = max(rounding, _SAME_PLACE_KM / KM_PER_UNIT[unit]) * 1.0001
    rows = rows.sort_values(["route", "start"])
    rows["place"] = (rows["start"].diff().gt(reach) | rows["route"].diff().ne(0)).cumsum()
    # Two starts in one year are two links, however near.
    is_second = rows.duplicated(["place", "year"]) & ~rows.duplicated(["place", "year", "start"])
    is_crowded = is_second.groupby(rows["place"]).transform("any")
    latest = rows[~is_crowded].sort_values("year").groupby("place")["start"].transform("last")
    agreed = start.copy()
    agreed[latest.index] = latest
    return agreed


def _last_place(starts: pd.Series) -> float:
    """Such as 0.01, for numbers that all have two decimals at most."""
    return next((10.0**-places for places in range(4) if np.allclose(starts, starts.round(places), 0, 1e-4)), 0.0)
