"""1.2M points onto the nearest of 2.2M lines. Usage: join.py geopandas | crashfreq."""

import json
import sys
import time

import geopandas
import numpy as np
import shapely

from roadfiles.matching import NO_MATCH, nearest_lines

LINES, POINTS, WITHIN = 2_200_000, 1_200_000, 50

rng = np.random.default_rng(7)
corners = rng.uniform(0, 400_000, (LINES, 1, 2)) + rng.normal(0, 60, (LINES, 4, 2)).cumsum(axis=1)
xy = corners[rng.integers(LINES, size=POINTS), 1] + rng.normal(0, 25, (POINTS, 2))
lines = shapely.linestrings(corners)

started = time.perf_counter()
if sys.argv[1] == "geopandas":
    crashes, roads = (geopandas.GeoDataFrame(geometry=shapes) for shapes in (shapely.points(xy), lines))
    found = crashes.sjoin_nearest(roads, max_distance=WITHIN, distance_col="metres")
    distances = found.metres[~found.index.duplicated()].to_numpy()
else:
    line, distances = nearest_lines(xy, shapely.STRtree(lines), WITHIN)
    distances = distances[line != NO_MATCH]
print(json.dumps({"seconds": time.perf_counter() - started, "answer": [len(distances) / POINTS, distances.mean()]}))
