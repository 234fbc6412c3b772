"""Crash-frequency models for road networks, and the checks that defend them."""

from importlib import import_module
from typing import Any

__version__ = "0.3.0"

_HOMES = {
    "Design": "models.design",
    "InputError": "errors",
    "Study": "study",
    "Unavailable": "errors",
    "fit": "models.fitting",
}
__all__ = list(_HOMES)


def __getattr__(name: str) -> Any:
    # Imported on use, so that `crashfreq --help` does not wait for pandas.
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f"{__name__}.{_HOMES[name]}"), name)
