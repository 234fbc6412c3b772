"""A network from one table with a row per link and period."""

import re
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa

from analysis import parallel
from analysis.data import formats
from analysis.data.cells import Cells, as_text, distinct, is_text, spelling_key
from analysis.data.frame import COVARIATE, Array
from analysis.data.network import Exclusion, Network, Source, Values, assemble, checked_km, refuse_outcomes
from analysis.data.totals import not_roads
from analysis.errors import InputError
from analysis.settings import KM_PER_UNIT, REQUIRED_ROLES, ROLES, Settings

_UNIT_WORDS = {"km": "kms?|kilomet(re|er)s?", "mi": "mi|miles?", "m": "m|met(re|er)s?", "ft": "ft|feet|foot"}


def words(header: str) -> str:
    """A header as lower-case words: 'SegLength_KM' gives 'seg length km'."""
    return " ".join(re.findall(r"[^\W_]+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header))).casefold()


def stated_length_unit(header: str) -> str | None:
    units = [unit for unit, names in _UNIT_WORDS.items() if re.search(rf"\b({names})\b", words(header))]
    return units[0] if len(units) == 1 else None


def read_table(data: Path | pd.DataFrame, settings: Settings) -> Network:
    if isinstance(data, pd.DataFrame):
        table: formats.Table = formats.InMemory(data)
    else:
        table = formats.open_table(data, formats.naming(settings.columns.values() or ROLES), settings.sheet)
    roles = _roles(table, settings)
    with formats.reading(table.name):
        source = _source(table.read([*roles.values(), *settings.covariates]), roles, settings)
    return assemble(source)


def _roles(table: formats.Table, settings: Settings) -> dict[str, str]:
    """Which column holds what. With no mapping, columns named after their roles."""
    headers = set(map(spelling_key, table.headers))
    roles = settings.columns or {role: role for role in ROLES if spelling_key(role) in headers}
    for role in REQUIRED_ROLES:
        if role not in roles:
            found = ", ".join(table.headers[:30])
            raise InputError(f"Under 'columns', say which column of {table.name} holds '{role}'. It has: {found}.")
    if settings.length_unit is None:
        raise InputError(f"Set 'length_unit' to km, mi, m or ft: the unit of '{roles['length']}' is never assumed.")
    if (stated := stated_length_unit(roles["length"])) not in (None, settings.length_unit):
        raise InputError(f"'length_unit' is {settings.length_unit}, but the header '{roles['length']}' says {stated}.")
    refuse_outcomes(settings.covariates, [roles[r] for r in ("collisions", "fatal", "serious") if r in roles])
    explanatory = [*settings.covariates, *(roles[r] for r in ("road_class", "form_of_way") if r in roles)]
    if "link" in roles and spelling_key(roles["link"]) in map(spelling_key, explanatory):
        raise InputError(f"'{roles['link']}' is the link id, so it cannot also be a category or a covariate.")
    for role, name in roles.items():
        if twins := [other for other in roles if other != role and spelling_key(roles[other]) == spelling_key(name)]:
            raise InputError(f"The column '{name}' is given as both '{role}' and '{twins[0]}'.")
    return roles


def _source(cells: Cells, roles: dict[str, str], settings: Settings) -> Source:
    cells.decimal = settings.decimal
    cells.identifiers = [roles[role] for role in ("link", "year") if role in roles]
    if not len(cells):
        raise InputError(f"{cells.file} has a header but no rows.")
    blank, totals = not_roads(cells, roles)
    cells.ignored = blank | totals
    unit = str(settings.length_unit)
    per_row: dict[str, Values] = {
        "collisions": cells.counts(roles["collisions"]),
        "aadt": cells.numbers(roles["aadt"], whole=True),
        "km": checked_km(cells, roles["length"], unit, KM_PER_UNIT[unit]),
        "years": np.broadcast_to(settings.years_per_row, len(cells)),
    }
    readers = {"years": cells.periods, "year": cells.years, "speed_limit": cells.speeds}
    readers |= {"road_class": cells.labels, "form_of_way": cells.labels}
    readers |= {"is_trunk": cells.flags, "is_primary": cells.flags}
    mapped = [role for role in readers if role in roles]
    per_row |= zip(mapped, parallel.each(lambda role: readers[role](roles[role]), mapped), strict=True)
    if "fatal" in roles and "serious" in roles:
        per_row["ksi"] = cells.ksi(roles["fatal"], roles["serious"], roles["collisions"])
    per_row |= {COVARIATE + name: cells.covariate(name) for name in settings.covariates}
    link, ids = _links(cells, roles.get("link"), np.cumsum(~cells.ignored, dtype=np.int32))
    cells.release()
    dropped = [Exclusion("a totals row, which is not a road", int(totals.sum()), 0)]
    return Source(cells.file, cells, ids, link, per_row, exclusions=dropped, speed_unit=settings.speed_unit)


def _links(cells: Cells, name: str | None, ordinal: Array) -> tuple[Array, pa.Array]:
    """Each row's link, and the ids. A row without an id is a link of its own, named by its place."""
    if name is None:
        return np.arange(len(cells), dtype=np.int32), as_text(pa.array(ordinal))
    column = cells.columns[name]
    link, ids = distinct(as_text(column) if is_text(column) else column)
    unnamed = np.flatnonzero(ids.is_null().to_numpy(zero_copy_only=False)[link])
    if len(cells.identifiers) > 1 and cells.ignored is not None and (~cells.ignored[unnamed]).sum() > ordinal[-1] / 10:
        cells.refuse(np.isin(np.arange(len(cells)), unnamed), name, "no id", "Write the id on each of a link's years.")
    link[unnamed] = len(ids) + np.arange(len(unnamed))
    made_up = pa.array([f"(no id, row {place})" for place in ordinal[unnamed]], pa.string())
    return link, pa.concat_arrays([ids.fill_null(""), made_up])
