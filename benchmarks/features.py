"""The seconds that each feature takes through the API. Usage: features.py records|positions SETTINGS."""

import json
import sys
import time
from collections.abc import Callable
from pathlib import Path

from analysis import Study
from benchmarks.inputs import new_rows

settings = Path(sys.argv[2])
study = Study(settings)


def timed(job: Callable[[], object]) -> float:
    started = time.perf_counter()
    job()
    return time.perf_counter() - started


if sys.argv[1] == "records":
    # In one process and in this order, each step adds only its own work.
    seconds = [timed(study.account)]
    study.model()
    steps = study.screening, study.map, lambda: (study.patterns(), study.around_sites()), study.spots, study.evaluation
    seconds += map(timed, steps)
else:
    rows = new_rows(settings)
    study.screening()
    seconds = [timed(study.windows), timed(lambda: study.predict(rows))]
print(json.dumps({"answer": seconds}))
