"""The first part of a study: its settings, its network, and what they hold."""

import json
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path
from typing import Any

import msgspec
import pandas as pd

from analysis import fingerprint, parallel
from analysis.diagnostics import (
    overview,
    zeros,
)
from analysis.errors import InputError, Unavailable
from analysis.frame import Array, Frame
from analysis.models.clusters import FEWEST_STRETCHES, cut_stretches
from analysis.models.design import Design
from analysis.models.fitting import Fits
from analysis.models.means import with_speed_bands
from analysis.network import Account, Network, load
from analysis.settings import KM_PER_UNIT, load_settings, parse_settings, portable, stage2_folder, with_data
from analysis.study.steps import Steps, cached


class DataSteps(Steps):
    def __init__(self, config: str | Path | None = None, *, progress: bool = False, **settings: Any) -> None:
        if config and settings:
            raise InputError("Give a settings file or settings, not both.")
        data = settings.pop("data", None)
        if settings and data is None:
            raise InputError("Settings given directly need 'data': a DataFrame, a table or a Stage 2 folder.")
        self.settings = load_settings(config) if data is None else parse_settings(settings, "Study")
        self._table = data.copy(deep=False) if isinstance(data, pd.DataFrame) else None
        if data is not None and self._table is None:
            self.settings = with_data(self.settings, data)
        super().__init__(fingerprint.Run(self.settings, self._table), progress)
        self.seed = self.settings.seed

    def confirm_unchanged(self) -> None:
        if stage2_folder(self.settings) or self.settings.treated:  # lines and schemes are read only when a step asks
            self.run.confirm_unchanged()

    def stated_settings(self) -> dict[str, str]:
        """The seed, and every setting that is not the default, with files by name alone."""

        def stated(settings: msgspec.Struct, prefix: str = "") -> Iterator[tuple[str, Any]]:
            for field in msgspec.structs.fields(settings):
                value = getattr(settings, field.name)
                if isinstance(value, msgspec.Struct):
                    yield from stated(value, f"{field.name}: ")
                elif value != field.default and value != {}:
                    yield prefix + field.name, value

        found = dict(stated(portable(self.settings))) | {"seed": self.seed}
        return {name: json.dumps(value, ensure_ascii=False).replace('"', "") for name, value in found.items()}

    @cached_property
    def network(self) -> Network:
        network = load(self.settings, self._table)
        self.run.confirm_unchanged()
        if not self.settings.allow_no_zeros:
            column = self.settings.columns.get("collisions", "collisions")
            zeros.refuse_cut_table(network.frame, f"{network.account.source}, column '{column}'")
        return network

    @cached_property
    def frame(self) -> Frame:
        """The validated rows, with their stretches where places are known."""
        frame = with_speed_bands(self.network.frame)
        if frame.link_count < 2 * FEWEST_STRETCHES or not frame.collisions:
            return frame
        along, rough = parallel.together(lambda: self._along, lambda: frame.roughest)
        if along is None:
            return frame
        predicted = Fits(rough)["poisson"].for_new_links().predicted_by_link(frame)
        return frame.with_stretches(cut_stretches(along, predicted))

    @cached_property
    def _along(self) -> Array | None:
        return self.network.along()

    @cached("Reading the data")
    def account(self) -> Account:
        return self.network.account

    @cached("Listing the rows left out")
    def excluded_rows(self) -> pd.DataFrame:
        return self.network.excluded()

    @cached("Cutting the network into stretches")
    def stretches(self) -> int:
        """How many stretches the intervals are clustered by; 0 if by link alone."""
        return 0 if self.frame.stretches is None else len(pd.unique(self.frame.stretches))

    @cached("Checking the covariates")
    def separating(self) -> list[str]:
        """The numeric covariates that no model can use, because every collision is at one end of their range."""
        return [term.name for term in Design.of(self.frame, self.frame.covariates).separating]

    @cached("Accounting for every collision")
    def coverage(self) -> overview.Coverage:
        return overview.coverage(self.network)

    @cached("Adding up the years")
    def trend(self) -> overview.Trend:
        return overview.trend(self.frame, self.account().years)

    @cached("Listing what the data lack")
    def advice(self) -> list[str]:
        return overview.wanting(self.network, bool(self.settings.costs), bool(self.settings.treated))

    def crash_assignments(self) -> pd.DataFrame:
        """What became of each crash record. It is never cached."""
        if self.settings.crashes is None or (records := self.network.records) is None:
            raise Unavailable("no_records")
        year = records.year.astype("Int64").mask(records.year < 0)
        return records[["file", "row"]].assign(link=records.link_id, year=year, status=records.status)

    @property
    def km_per_unit(self) -> float:
        return KM_PER_UNIT[self.account().length_unit]

    @property
    def distance_unit(self) -> str:
        """The unit of rates and of exposure: miles for data in miles or feet, and otherwise km."""
        return "mi" if self.account().length_unit in ("mi", "ft") else "km"
