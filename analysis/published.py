"""The figures in data/published.yml."""

from functools import cache
from typing import Any

from ruamel.yaml import YAML

from analysis.files import PUBLISHED


@cache
def published(source: str = "open_road_risk") -> dict[str, Any]:
    return YAML(typ="safe").load(PUBLISHED)[source]
