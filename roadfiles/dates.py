"""The dates of crash records, and the year of the road table that each falls in."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from roadfiles.errors import InputError
from roadfiles.text import Array, distinct

YEAR_DAYS = 365.25
_TIME = r"[T ,]+\d\d?:\d\d.*$"
_WEEKDAY = r"^(?i:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? "
_CLEAR = ("%Y/%m/%d", "%d/%b/%Y", "%d/%B/%Y", "%b/%d/%Y", "%B/%d/%Y", "%d/%b/%y", "%d%b%Y", "%Y/%m", "%b/%Y", "%Y")
_RIVALS: Sequence[tuple[str, ...]] = (("%d/%m/%Y", "%d/%m/%y"), ("%m/%d/%Y", "%m/%d/%y"), ("%y/%m/%d",))


def dates(column: pd.Series, file: str, date_format: str | None, needed: bool) -> pd.Series:
    """One file's days, NaT where unreadable. Ambiguous ones stop the run if they are `needed`."""
    codes, written = distinct(column)
    day, text = pd.factorize(written if "%M" in (date_format or "") else written.str.replace(_TIME, "", regex=True))
    text = pd.Series(text)
    slashed = text.str.replace(_WEEKDAY, "", regex=True).str.replace(r"[-./, ]+", "/", regex=True)
    found = _from_numbers(text).fillna(_read(slashed, _CLEAR))
    if date_format:
        found = _read(text, [date_format]).fillna(found)
    else:
        readings = {forms: _read(slashed, forms).where(lambda days: days < pd.Timestamp.now()) for forms in _RIVALS}
        best = max(readings.values(), key=pd.Series.count)
        rivals = [forms for forms, days in readings.items() if days.count() > 0.95 * best.count()]
        if all(readings[forms].equals(best) for forms in rivals):
            found = found.fillna(best)
        elif needed:
            raise _ambiguous(file, str(column.name), text[best.first_valid_index()], rivals)
    return found.dt.normalize().take(day[codes]).set_axis(column.index)


def _read(text: pd.Series, forms: Sequence[str]) -> pd.Series:
    found = pd.Series(pd.NaT, text.index, "datetime64[us]")
    for form in forms:
        try:
            found = found.fillna(pd.to_datetime(text, format=form, errors="coerce", utc=True).dt.tz_localize(None))
        except ValueError as error:
            raise InputError(f"Under 'crashes', 'date_format' cannot be used: {error}") from None
    return found.where(found.dt.year.between(1900, 2200))


def _from_numbers(text: pd.Series) -> pd.Series:
    """A spreadsheet's count of days, ArcGIS's count of milliseconds, or 20190131."""
    number = pd.to_numeric(text.str.replace(",", "."), errors="coerce").astype(float)
    serial = pd.to_datetime(number.where(number.between(2e4, 6e4)), unit="D", origin="1899-12-30")
    moment = pd.to_datetime(number.where(number.between(3e11, 3e12)), unit="ms")
    if (moment - moment.dt.normalize()).nunique() <= 2:  # midnight in a time zone up to 14 hours ahead of UTC
        moment += pd.Timedelta(hours=14)
    digits = _read(text.str.extract(r"^(\d{8})(?:\.0+)?$")[0], ["%Y%m%d"])
    return digits.fillna(serial.dt.floor("D")).fillna(moment.dt.floor("D"))


def _ambiguous(file: str, name: str, example: str, rivals: list[tuple[str, ...]]) -> InputError:
    mark = next(character for character in example if not character.isdigit())
    is_short = len(example.rpartition(mark)[2]) < 4
    lines = [f'\n      date_format: "{forms[-1 if is_short else 0].replace("/", mark)}"' for forms in rivals]
    return InputError(
        f"{file}, column '{name}': dates such as '{example}' can be read in more than one order. "
        f"Under 'crashes', add one of these, where %d is the day and %m the month:{''.join(lines)}"
    )


def financial_years(days: pd.Series, first_month: int | None, table_years: Array) -> pd.Series:
    """The year in which each day's financial year starts.

    The first month need not be given if the records run for exactly the table's years, as from an April to a March.
    """
    month = first_month or days.min().month
    years = days.dt.year - (days.dt.month < month)
    is_evident = month > 1 and days.max().month == month - 1
    if not first_month and not (is_evident and (years.min(), years.max()) == (table_years.min(), table_years.max())):
        raise InputError(
            "The roads are by financial year and the crash records have dates. Under 'crashes', give the month in "
            "which the year starts, such as April:\n      first_month: 4"
        )
    return years


def years_from_start(days: pd.Series) -> pd.Series:
    """Years counted from the first day, so that April 2017 to March 2020 is 2017, 2018 and 2019."""
    return days.min().year + np.floor((days - days.min()).dt.days / YEAR_DAYS)
