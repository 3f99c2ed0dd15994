"""Sequences whose items are read when asked for. Each is a map-style dataset to PyTorch."""

import operator
from abc import abstractmethod
from collections.abc import Callable, Iterator, Sequence
from typing import Any, Generic, TypeVar, overload

T = TypeVar("T")
U = TypeVar("U")


class Lazy(Sequence[T]):
    @abstractmethod
    def _item(self, index: int) -> T:
        """Return the item at an index from 0 that is in range."""

    def _part(self, indices: range) -> "Lazy[T]":
        return Mapped(indices, self._item)

    @overload
    def __getitem__(self, index: int) -> T: ...

    @overload
    def __getitem__(self, index: slice) -> "Lazy[T]": ...

    def __getitem__(self, index: Any) -> Any:
        length = len(self)
        if isinstance(index, slice):
            return self._part(range(length)[index])
        if not -length <= (index := operator.index(index)) < length:
            raise IndexError(f"Index {index} is out of range for {length} items.")
        return self._item(index % length)

    def __iter__(self) -> Iterator[T]:
        # Sequence's own would take an IndexError from a user's function for the end.
        return map(self._item, range(len(self)))

    def map(self, function: Callable[[T], U]) -> "Lazy[U]":
        """Apply a function to each item as it is read. A spawned worker has to import it."""
        return Mapped(self, function)


class Mapped(Lazy[U], Generic[T, U]):
    def __init__(self, items: Sequence[T], function: Callable[[T], U]) -> None:
        self._items, self._function = items, function

    def __len__(self) -> int:
        return len(self._items)

    def _item(self, index: int) -> U:
        return self._function(self._items[index])
