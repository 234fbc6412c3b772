"""The network that the settings describe."""

import tempfile
from pathlib import Path

import pandas as pd

from analysis.data.network import Network
from analysis.data.simulate import simulate
from analysis.data.stage2 import read_stage2
from analysis.data.table import read_table
from analysis.settings import Settings


def load(settings: Settings, table: pd.DataFrame | None = None) -> Network:
    if table is not None:
        return read_table(table, settings)
    if settings.data is None:
        with tempfile.TemporaryDirectory() as scratch:
            folder = Path(scratch, "default network")
            simulate(folder, seed=settings.seed)
            return read_stage2(folder, settings)
    data = Path(settings.data)
    return read_stage2(data, settings) if data.is_dir() else read_table(data, settings)
