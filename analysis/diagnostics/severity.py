"""The share of collisions that are fatal or serious, by speed limit."""

from dataclasses import dataclass

import numpy as np
import pandas as pd
from scipy import special

from analysis import limits
from analysis.data.cells import UNKNOWN
from analysis.data.frame import Frame
from analysis.errors import Unavailable


@dataclass(frozen=True)
class Severity:
    table: pd.DataFrame  # speed_limit, collisions, ksi, share, lower, upper
    collisions_left_out: int  # for want of a speed limit or a severity count


def ksi_by_speed(frame: Frame) -> Severity:
    needs = {"ksi": "`fatal` and `serious` collision counts", "speed_limit": "a `speed_limit` column"}
    if lacking := [what for column, what in needs.items() if column not in frame]:
        raise Unavailable(f"Supply {' and '.join(lacking)} to see severity by speed limit.")
    rows = pd.DataFrame({name: frame.nonzero[name] for name in ("speed_limit", "collisions", "ksi")})
    known = rows[rows.ksi != UNKNOWN].astype({"speed_limit": float, "collisions": int, "ksi": int}).round(2)
    table = known.groupby("speed_limit", as_index=False).sum()
    if table.empty:
        raise Unavailable("No collision has both a speed limit and a severity.")
    if len(table) > limits.LEVELS:
        raise Unavailable(f"The speed limit has {len(table):,} different values. Supply posted limits.")
    ksi, other = table.ksi, table.collisions - table.ksi
    table["share"] = ksi / table.collisions
    # Clopper and Pearson's exact interval, which stays honest for a handful of collisions.
    table["lower"] = np.where(ksi > 0, special.betaincinv(ksi.clip(1), other + 1, 0.025), 0)
    table["upper"] = np.where(other > 0, special.betaincinv(ksi + 1, other.clip(1), 0.975), 1)
    return Severity(table, frame.collisions - int(table.collisions.sum()))
