"""`scipy.special`, imported on first use. That takes a third of a second, and a page seldom needs it."""

from importlib import import_module
from typing import Any


def __getattr__(name: str) -> Any:
    if name.startswith("_"):
        raise AttributeError(name)
    return getattr(import_module("scipy.special"), name)
