"""How a long job tells its caller where it is."""

from collections.abc import Callable

Progress = Callable[[str, int, int | None], None]  # what is being done, steps finished, steps in all


def no_progress(description: str, done: int, total: int | None) -> None:
    """The progress callback of a caller that shows none."""
