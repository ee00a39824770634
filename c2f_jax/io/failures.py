"""Per-file error reporting, for commands that continue past invalid inputs."""

import sys
from collections.abc import Callable, Collection, Iterator
from typing import cast

import tqdm

from c2f_jax.errors import InputError


class FailureLog:
    """Prints one line on stderr for each failed item, and keeps their `count`."""

    def __init__(self) -> None:
        self.count = 0

    def map_all[Item, Result](
        self, function: Callable[[Item], Result], items: Collection[Item]
    ) -> Iterator[tuple[Item, Result | None]]:
        """Lazily yields `(item, function(item))`, with a progress bar.

        If `function` raises `InputError`, the failure is reported and the result is None.
        """
        for item in tqdm.tqdm(items, unit="file", disable=True if len(items) < 2 else None):
            try:
                result = function(item)
            except InputError as error:
                self.report_failure(str(error))
                result = None
            yield item, result

    def map_successful[Item, Result](
        self, function: Callable[[Item], Result], items: Collection[Item]
    ) -> Iterator[tuple[Item, Result]]:
        """Like `map_all`, but omits the items that failed."""
        previous_count = self.count
        for item, result in self.map_all(function, items):
            if self.count == previous_count:
                yield item, cast(Result, result)
            previous_count = self.count

    def report_failure(self, message: str) -> None:
        """Prints `message` as an error, and increments `count`."""
        self.count += 1
        self.print_note(f"c2f: {message}")

    def print_note(self, message: str) -> None:
        """Prints `message` on stderr, above the progress bar."""
        tqdm.tqdm.write(message, file=sys.stderr)

    @property
    def exit_status(self) -> int:
        """1 if any failure was reported, and otherwise 0."""
        return int(self.count > 0)
