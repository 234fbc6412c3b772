"""The two ways an analysis declines to give a number."""

from roadfiles.errors import InputError, nearest

__all__ = ["InputError", "Unavailable", "nearest"]


class Unavailable(Exception):
    """A result that valid data cannot support. Its code names the project's sentence that says why."""

    @property
    def code(self) -> str:
        return str(self.args[0])

    def __str__(self) -> str:
        from analysis.wording import words

        return str(words()["unavailable"].get(self.code, self.code))
