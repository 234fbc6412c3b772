"""How input is refused."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from difflib import get_close_matches


class InputError(ValueError):
    """Settings or data that cannot be used. The message names the cause and the remedy."""

    def _render_traceback_(self) -> list[str]:
        """What Jupyter shows in place of a traceback."""
        return [f"crashfreq: {self}"]


def nearest(name: str, valid: Iterable[str]) -> str:
    """A hint for a mistyped name."""
    names = {candidate.casefold(): candidate for candidate in valid if candidate}
    if close := get_close_matches(name.casefold(), names, n=1, cutoff=0.65):
        return f"Did you mean '{names[close[0]]}'?"
    return f"Choose from: {', '.join(list(names.values())[:30])}."


@contextmanager
def reading(name: str, errors: tuple[type[Exception], ...], remedy: str = "") -> Iterator[None]:
    """Turn a library's complaint about a file into one that names the file."""
    try:
        yield
    except InputError:
        raise
    except errors as error:
        raise InputError(f"{name} cannot be read: {error}\n{remedy}".strip()) from None
