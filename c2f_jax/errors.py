"""`InputError`, and helpers that raise it."""

import contextlib
from collections.abc import Iterable, Iterator


class InputError(ValueError):
    """An invalid file, flag or setting. The message is one line with the cause and the fix."""


def format_names(names: Iterable[object], limit: int = 10) -> str:
    """Returns the first `limit` of `names`, comma-separated, and a count of the remainder."""
    texts = [str(name) for name in names]
    remainder = f" and {len(texts) - limit} more" if len(texts) > limit else ""
    return ", ".join(texts[:limit]) + remainder


def require(condition: bool, message: str) -> None:
    """Raises `InputError(message)` if `condition` is false."""
    if not condition:
        raise InputError(message)


def require_choice(name: str, value: str, choices: Iterable[str]) -> None:
    """Raises `InputError` if `value`, of the setting `name`, is not in `choices`."""
    options = list(choices)
    require(value in options, f"{name} is {value!r}; choose one of {', '.join(options)}.")


@contextlib.contextmanager
def prefix_errors(source: object) -> Iterator[None]:
    """Prefixes the message of an `InputError` raised in the block with `source`, often a path.

    The error keeps its type.
    """
    try:
        yield
    except InputError as error:
        raise type(error)(f"{source}: {error}") from error
