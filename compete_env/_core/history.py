"""An immutable sequence that is extended in constant time."""

import itertools
from collections.abc import Iterator


class History[T]:
    """A prefix of a list that it shares with the histories that extend it. It starts empty."""

    def __init__(self) -> None:
        self._items: list[T] = []
        self._length = 0

    def __len__(self) -> int:
        return self._length

    def __iter__(self) -> Iterator[T]:
        return itertools.islice(self._items, self._length)

    def with_item(self, item: T) -> "History[T]":
        """Return this history followed by `item`. The list is copied only if another history has grown it."""
        history: History[T] = History()
        is_latest = 0 < self._length == len(self._items)  # An empty history may be a shared default.
        history._items = self._items if is_latest else list(self)
        history._items.append(item)
        history._length = self._length + 1
        return history
