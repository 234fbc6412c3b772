"""The one object that loads, fits and caches, for pages and commands alike. Here it applies its model to sites."""

from contextlib import suppress
from functools import cached_property
from inspect import signature

import numpy as np
import pandas as pd

from analysis.diagnostics import (
    function,
    maps,
    ranking,
)
from analysis.diagnostics.backtest import Backtest, backtest
from analysis.diagnostics.evaluation import Evaluation, evaluate
from analysis.diagnostics.ksi import has_severity
from analysis.diagnostics.patterns import patterns_of_links
from analysis.diagnostics.schemes import last_works
from analysis.diagnostics.screening import Estimates, last_rows, link_totals, since_works
from analysis.diagnostics.spots import Spots, spots
from analysis.diagnostics.windows import Segments, rank_windows
from analysis.errors import InputError, Unavailable
from analysis.frame import Array
from analysis.study.models import ModelSteps
from analysis.study.steps import ON_THE_SITE, cached

_DESCRIBED_SITES, _LISTED_SPOTS = 100, 5000
_WINDOWS = {"km": 0.5, "mi": 0.3, "m": 500.0, "ft": 1584.0}


class Study(ModelSteps):
    """One network with its settings. Each result is computed when first asked for, and cached.

    `Study()` reads analysis.yml, or the file that CRASHFREQ_CONFIG names; `Study("other.yml")` reads
    that. `Study(data=frame_or_path, columns={...}, length_unit="km")` takes the settings directly.
    A result that the data cannot support raises `Unavailable`, with the reason.
    """

    def compute_site(self) -> list[str]:
        """Every result that the site shows, in one process, so that the data are read once. Returns `advice`."""
        for step in ON_THE_SITE:
            with suppress(Unavailable):
                step(self, *([self.mean()] if "mean" in signature(step).parameters else []))
        return self.advice()

    def if_published(self) -> "Study":
        """The study, for a page that shows single links or places. It is unavailable if they are withheld."""
        if not self.settings.publish_links:
            raise Unavailable("withheld")
        return self

    # Screening

    @property
    def window(self) -> float:
        """The length of a sliding window, in the data's unit."""
        return self.settings.window or _WINDOWS[self.account().length_unit]

    @property
    def has_crash_positions(self) -> bool:
        return self.settings.crashes is not None and "position" in self.settings.crashes.columns

    @cached_property
    def _segments(self) -> Segments | None:
        with suppress(Unavailable):
            return Segments.of(self.network, self.window)
        return None

    @cached_property
    def _works(self) -> pd.Series:
        return last_works(self.network, self.settings)

    @cached("Testing the ranking on later years")
    def backtest(self) -> Backtest:
        model = self.mean(), self.family()
        vars(self).pop("_folds", None)  # their copies of rows make room for the backtest's
        treated = self._works.index.to_numpy()
        return backtest(self.frame, self.account().years, *model, self._segments, self.settings.costs, treated)

    @cached_property
    def _ranking(self) -> ranking.Ranking:
        if (self.settings.costs or self.settings.rank_by == "ksi") and not has_severity(self.frame):
            raise InputError("'costs' and 'rank_by: ksi' need the fatal and serious collisions, which the data lack.")
        drift = 0.0
        with suppress(Unavailable):
            drift = self.backtest().drift
        judged, unjudged = since_works(self.frame, self._works)
        estimates = Estimates.of(
            link_totals(self.model(), self.frame if judged.all() else self.frame.take(judged)),
            self.settings.costs,
            unjudged,
        )
        by = self.settings.rank_by or ("cost" if self.settings.costs else self.settings.outcome)
        return ranking.Ranking(estimates, self.model(), self.network, self.frame, judged, self._works, drift, by)

    @cached("Ranking links")
    def screening(self) -> ranking.Screening:
        return self._ranking.summary(self.settings.published_ranks, self.seed)

    @cached("Listing every link", bulky=True)
    def ranked_links(self) -> ranking.RankedLinks:
        return self._ranking.whole()

    @cached("Adding up the routes")
    def routes(self) -> pd.DataFrame:
        return self._ranking.routes()

    @cached("Working through one link")
    def example(self) -> function.Example:
        at = function.typical_link(self.frame, self.model().predicted_by_link(self.frame))
        rows = self.frame.take(slice(self.frame.link_starts[at], last_rows(self.frame)[at] + 1))
        return function.example(
            self.model(), rows, self._ranking.table(np.array([at])), self.equations(), self.km_per_unit
        )

    @cached("Sliding windows along the routes")
    def windows(self) -> pd.DataFrame:
        if self._segments is None:
            raise Unavailable("no_positions")
        return rank_windows(self._segments, *self._ranking.on_segments(self._segments.per_row))

    @cached("Correlating neighbours")
    def neighbours(self) -> pd.DataFrame:
        return ranking.neighbour_correlation(self._ranking.estimates, self._along)

    # The sites

    def _listed(self, most: int) -> Array:
        """The numbers of the first links on the pages."""
        return self._ranking.first(min(most, len(self.screening().ranks)))

    @cached("Looking for patterns")
    def patterns(self) -> pd.DataFrame:
        return patterns_of_links(self.network, self._ranking.judged, self._listed(_DESCRIBED_SITES))

    @cached("Finding where records gather")
    def spots(self) -> Spots:
        return spots(self.network, self.settings.spot_radius, _LISTED_SPOTS)

    @cached("Drawing up the map")
    def map(self) -> maps.Map:
        if not self.account().has_lines:
            raise Unavailable("no_lines")
        return maps.network_map(self.network, self._along, self._listed(_DESCRIBED_SITES))

    @cached("Fetching the roads around the top links")
    def around_sites(self) -> pd.DataFrame:
        places = self.map().sites.loc[: ranking.TOP_LINKS]
        return maps.surroundings(self.network, places.assign(link=self._listed(ranking.TOP_LINKS)[places.index - 1]))

    @cached("Fetching the roads around the spots")
    def around_spots(self) -> pd.DataFrame:
        return maps.surroundings(self.network, self.spots().described.set_index("rank").assign(link=-1))

    @cached("Following the routes past the top links")
    def along_sites(self) -> pd.DataFrame:
        if self._segments is None:
            raise Unavailable("no_positions")
        record, counted = self._ranking.on_segments(self._segments.per_row)
        return self._segments.profiles(record._replace(trust=counted), self.screening().top)

    @cached("Fetching the published links' lines")
    def published_lines(self) -> tuple[list[bytes | None], str]:
        """As WKB, in the order of the pages, and their coordinate system."""
        return maps.well_known_binary(self.network, self._ranking.first(self.settings.published_ranks))

    @cached("Fetching the top links' lines", bulky=True)
    def top_lines(self, most: int) -> tuple[list[bytes | None], str]:
        """The same, for the first rows of `ranked_links`."""
        return maps.well_known_binary(self.network, self._ranking.first(most, self.settings.outcome))

    # Past schemes

    @cached("Comparing sites before and after")
    def evaluation(self) -> Evaluation:
        return evaluate(self.network, self.frame, self.model(), self.mean(), self.family(), self.settings)
