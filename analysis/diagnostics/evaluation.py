"""Did the schemes work? A before-and-after study, beside a placebo on the same roads."""

from contextlib import nullcontext, suppress
from dataclasses import dataclass, field, replace

import numpy as np
import pandas as pd

from analysis.diagnostics.before_after import MATCHES, Histories, smallest_falls
from analysis.diagnostics.comparison import available
from analysis.diagnostics.histories import PERIOD, histories
from analysis.diagnostics.inference import FEWEST_LINKS, too_little
from analysis.diagnostics.ksi import can_compare_years, cost_of_ksi
from analysis.diagnostics.placebo import like_the_treated, placebo, worst_records
from analysis.diagnostics.schemes import EVALUATED, IN_PART, clear_years, place_schemes
from analysis.errors import Unavailable
from analysis.frame import BLANK, Array, Frame
from analysis.models.design import predictors
from analysis.models.fitted import Model
from analysis.models.fitting import Fits
from analysis.models.means import SPEED_BAND
from analysis.network import Network
from analysis.sample import generator
from analysis.settings import Costs, Settings

USEFUL_FALL = 0.4  # a study that could reveal only a larger fall than this gives no verdict of "no clear change"
MOST_LINKS = 60_000
_OBSTACLES = {"few_untreated": "too few untreated links and collisions", "no_convergence": "no model could be fitted"}


@dataclass(frozen=True)
class Evaluation:
    table: pd.DataFrame = field(default_factory=pd.DataFrame)  # by group and method, for the outcome
    ksi: pd.DataFrame = field(default_factory=pd.DataFrame)  # the same for KSI, where there are enough
    placebo: pd.DataFrame = field(default_factory=pd.DataFrame)  # by outcome and method
    schemes: pd.DataFrame = field(default_factory=pd.DataFrame)  # each line of the file, with its status
    statuses: dict[str, int] = field(default_factory=dict)  # how many lines have each
    placebo_works: int | None = None  # the year of the pretended works, if there are no real ones to follow
    sampled_links: int | None = None  # how many untreated links were used, if not all

    @property
    def left_out(self) -> int:
        return sum(lines for status, lines in self.statuses.items() if status not in (EVALUATED, IN_PART))

    def for_readers(self, publish_links: bool) -> "Evaluation":
        """Without anything that describes a single site, unless those may be published."""
        if publish_links:
            return self
        return replace(self, table=_several_sites(self.table), ksi=_several_sites(self.ksi), schemes=pd.DataFrame())


def _several_sites(table: pd.DataFrame) -> pd.DataFrame:
    if table.empty:
        return table
    is_single = table.sites == 1
    if table.group[is_single].nunique() == 1:  # the other groups would give it away, by subtraction
        is_single |= table.group != "all"
    return table[~is_single]


def evaluate(network: Network, frame: Frame, model: Model, mean: str, family: str, settings: Settings) -> Evaluation:
    if not settings.treated:
        return _placebo_alone(network, frame, model, np.zeros(frame.link_count, bool), settings)
    lines, links = place_schemes(network, settings)
    treated = np.zeros(frame.link_count, bool)
    treated[links.link] = True
    result = Evaluation()
    try:
        if links.evaluated.any():
            result = _of_schemes(_sample(frame, model, treated, settings.seed), links, mean, family, settings)
        else:
            result = _placebo_alone(network, frame, model, treated, settings)
    except Unavailable as reason:  # the schemes are still to be listed
        lines["status"] = lines.status.replace([EVALUATED, IN_PART], _OBSTACLES.get(reason.code, reason.code))
    return replace(result, schemes=lines, statuses=lines.status.value_counts().to_dict())


def _sample(frame: Frame, model: Model, treated: Array, seed: int) -> Frame:
    """The dated rows. Of a large network, the treated links and a sample that favours those predicted most."""
    if np.count_nonzero(~treated) < FEWEST_LINKS:
        raise Unavailable("few_untreated")
    if not model.converged:
        raise Unavailable("no_convergence")
    if _sampled_links(treated):
        # The chance of being taken owes nothing to a link's own collisions, so it biases no comparison.
        priority = model.predicted_by_link(frame) / generator(seed, "comparison").random(frame.link_count)
        priority[treated] = 0
        frame = frame.take((treated | (priority >= np.sort(priority)[-MOST_LINKS]))[frame["link"]])
    return frame.take(frame["year_unknown"] == 0) if "year_unknown" in frame else frame


def _sampled_links(treated: Array) -> int | None:
    return MOST_LINKS if len(treated) - treated.sum() > MOST_LINKS else None


def _outcomes(frame: Frame, settings: Settings) -> list[str]:
    return ["all", "ksi"] if "ksi" in frame and can_compare_years(frame) else [settings.outcome]


def _optional(outcome: str, settings: Settings) -> nullcontext[None] | suppress:
    """There may be too few KSI for a study of their own, and that must not stop the study of all collisions."""
    return nullcontext() if outcome == settings.outcome else suppress(Unavailable)


def _placebo_alone(network: Network, frame: Frame, model: Model, treated: Array, settings: Settings) -> Evaluation:
    years, clear = network.account.years, clear_years(network)
    if len(years) < 3 or frame.link_count == len(frame):
        raise Unavailable("few_years")
    works = years[len(years) // 2]
    frame, model = _sample(frame, model, treated, settings.seed), model.for_new_links()
    periods, placebos = pd.DataFrame([[works - clear, works + clear]], columns=PERIOD), {}
    for outcome in _outcomes(frame, settings):
        with _optional(outcome, settings):
            found = histories(frame, model, periods, treated, outcome)
            placebos[outcome] = placebo(found, worst_records(found), generator(settings.seed, "placebo"))
    return Evaluation(placebo=_stacked(placebos), placebo_works=works, sampled_links=_sampled_links(treated))


def _of_schemes(frame: Frame, links: pd.DataFrame, mean: str, family: str, settings: Settings) -> Evaluation:
    last_before = np.full(frame.link_count, np.inf)
    np.fmin.at(last_before, links.link, links.last_before)
    treated, is_changed = np.isfinite(last_before), frame["year"] > last_before[frame["link"]]
    model = _fit_untouched(frame.only(*predictors(frame), SPEED_BAND).take(~is_changed), mean, family)
    links = links[links.evaluated]
    frame, periods = _as_before_works(frame, links), links[PERIOD].drop_duplicates()
    links = links.merge(periods.assign(period=range(len(periods))))
    tables, placebos = {}, {}
    for outcome in _outcomes(frame, settings):
        with _optional(outcome, settings):
            found, rng = histories(frame, model, periods, treated, outcome), generator(settings.seed, "placebo")
            sites = links.merge(found.table[["link", "period"]].reset_index(names="at"))
            tables[outcome] = _by_group(found, sites)
            placebos[outcome] = placebo(found, like_the_treated(found, sites["at"].to_numpy(), rng), rng)
    table, ksi = tables[settings.outcome], tables.get("ksi", pd.DataFrame())
    if settings.costs and "fatal" in frame and len(ksi):
        each = _cost_of_one(table, ksi, frame, settings.costs)
        for end in ("", "_lower", "_upper"):
            table[f"cost_saved{end}"] = each * table[f"prevented{end}"]
    return Evaluation(table, ksi, _stacked(placebos), sampled_links=_sampled_links(treated))


def _stacked(placebos: dict[str, pd.DataFrame]) -> pd.DataFrame:
    return pd.concat(placebos, names=["outcome", None]).reset_index("outcome").reset_index(drop=True)


def _fit_untouched(rows: Frame, mean: str, family: str) -> Model:
    if too_little(rows):
        raise Unavailable("few_untreated")
    model = Fits(rows, mean).model(family if family in available(rows) else "nb").for_new_links()
    if not model.converged:
        raise Unavailable("no_convergence")
    return model


def _as_before_works(frame: Frame, links: pd.DataFrame) -> Frame:
    """Treated links keep the attributes of their last year before the works: a new class is part of the effect."""
    is_changed = frame["year"] > pd.Series(frame["link"]).map(links.set_index("link").last_before).to_numpy()
    source = np.maximum.accumulate(np.arange(len(frame)) * ~is_changed)
    kept = {*predictors(frame), SPEED_BAND} - {"log_aadt", "year", "covid"}
    return frame.assign(**{name: frame[name][source] for name in kept if name in frame})


def _by_group(found: Histories, sites: pd.DataFrame) -> pd.DataFrame:
    matches, rows = found.nearest(sites["at"].to_numpy(), MATCHES), []
    groups = [] if (sites.group == BLANK).all() else list(sites.groupby("group"))
    for group, part in [("all", sites), *groups]:
        answers = found.compare(part["at"].to_numpy(), pd.factorize(part.site)[0], matches[part.index].ravel())
        rows += [{"group": group, "sites": part.site.nunique(), "links": len(part)} | answer for answer in answers]
    table = pd.DataFrame(rows)
    table["prevented_lower"] = table.expected_after * (1 - table.upper)
    table["prevented_upper"] = table.expected_after * (1 - table.lower)
    table["smallest_fall"] = smallest_falls(table)
    table["weak"] = table.smallest_fall > USEFUL_FALL
    verdicts = {"fell": table.upper < 1, "rose": table.lower > 1, "too_few": table.weak}
    return table.assign(verdict=np.select(list(verdicts.values()), list(verdicts), "unclear"))


def _cost_of_one(table: pd.DataFrame, ksi: pd.DataFrame, frame: Frame, costs: Costs) -> pd.Series:
    """At the mix of severities that the sites would have had, so that one death more or less decides nothing."""
    ksi_share = (ksi.expected_after / table.expected_after)[table.method == "matched"].clip(upper=1)
    return costs.other + (cost_of_ksi(frame, costs) - costs.other) * ksi_share.reindex(table.index).bfill()
