"""Native objects, which belong to the process that made them."""

from __future__ import annotations

import os
from collections.abc import Callable
from typing import Any, Generic, TypeVar

_T = TypeVar("_T")


class PerProcess(Generic[_T]):
    """Holds a value, which is made again after a fork, and is left out of a pickle."""

    def __init__(self) -> None:
        self._held: tuple[int, _T] | None = None

    def get(self, make: Callable[[], _T]) -> _T:
        if self._held is None or self._held[0] != os.getpid():
            self._held = (os.getpid(), make())
        return self._held[1]

    def __reduce__(self) -> tuple[Any, ...]:
        return PerProcess, ()
