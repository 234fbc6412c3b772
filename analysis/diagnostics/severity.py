"""The share of collisions that are fatal or serious, by speed limit."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from analysis import special
from analysis.errors import Unavailable
from analysis.frame import Frame
from analysis.models.clusters import total_and_se
from roadfiles import limits
from roadfiles.values import UNKNOWN


@dataclass(frozen=True)
class Severity:
    table: pd.DataFrame  # speed_limit, collisions, ksi, share, lower, upper
    collisions_left_out: int  # for want of a speed limit or a severity count


def ksi_by_speed(frame: Frame) -> Severity:
    if "ksi" not in frame or "speed_limit" not in frame:
        raise Unavailable("no_severity")
    rows = pd.DataFrame({name: frame.nonzero[name] for name in ("link", "speed_limit", "collisions", "ksi")})
    known = rows[rows.ksi != UNKNOWN].astype({"speed_limit": float, "collisions": int, "ksi": float}).round(2)
    table = known.drop(columns="link").groupby("speed_limit", as_index=False).sum()
    if not 0 < len(table) <= limits.LEVELS:
        raise Unavailable("no_severity")
    table["share"] = table.ksi / table.collisions
    # Clopper and Pearson's exact interval, on as many independent collisions as the clusters are worth.
    worth = np.array([_effective_share(frame, group) for _, group in known.groupby("speed_limit")])
    ksi, other = table.ksi * worth, (table.collisions - table.ksi) * worth
    table["lower"] = np.where(ksi > 0, special.betaincinv(ksi.clip(1e-9), other + 1, 0.025), 0)
    table["upper"] = np.where(other > 0, special.betaincinv(ksi + 1, other.clip(1e-9), 0.975), 1)
    return Severity(table, frame.collisions - int(table.collisions.sum()))


def _effective_share(frame: Frame, rows: pd.DataFrame) -> float:
    """The binomial variance of a share over its clustered variance, and at most 1."""
    links = rows.groupby("link")[["ksi", "collisions"]].sum()
    share = links.ksi.sum() / links.collisions.sum()
    _, se = total_and_se(frame, (links.ksi - share * links.collisions).to_numpy(), links.index.to_numpy())
    return min(links.collisions.sum() * share * (1 - share) / se**2, 1) if se > 1e-9 else 1.0
