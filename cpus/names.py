"""Help for a mistyped name."""

from collections.abc import Iterable

__all__ = ["suggestion"]


def suggestion(name: str, known: Iterable[str], choices: Iterable[str]) -> str:
    """The end of an error message: the known names nearest to this one, or else all the choices."""
    from difflib import get_close_matches

    nearest = get_close_matches(name[:100], list(known), cutoff=0.7)
    return f"did you mean {' or '.join(nearest)}?" if nearest else f"choose from {', '.join(choices)}"
