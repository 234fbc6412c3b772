"""The network that the settings describe."""

import tempfile
import weakref
from pathlib import Path

import pandas as pd

from analysis.data.stage2 import read_stage2
from analysis.data.table import read_table
from analysis.network import Network
from analysis.settings import Settings, stage2_folder
from analysis.simulate import simulate


def load(settings: Settings, table: pd.DataFrame | None = None) -> Network:
    if table is not None:
        return read_table(table, settings)
    if settings.data is None:
        scratch = tempfile.TemporaryDirectory()
        folder = Path(scratch.name, "default network")
        simulate(folder, seed=settings.seed)
        network = read_stage2(folder, settings)
        weakref.finalize(network, scratch.cleanup)  # its lines stay on disk until they are asked for
        return network
    stage2 = stage2_folder(settings)
    return read_stage2(stage2, settings) if stage2 else read_table(settings.data, settings)
