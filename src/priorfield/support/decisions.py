"""What depends on an image as a whole, when it is solved block by block."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from typing import Any, TypeVar

Value = TypeVar("Value")


@dataclass(frozen=True)
class Decisions:
    """A rehearsal on a sample makes each decision, and every block then reuses it.

    So all blocks get the same noise, prior and scale, and no seams show between them.
    """

    is_rehearsal: bool = False
    _made: dict[str, Any] = field(default_factory=dict)
    _prefix: str = ""

    def once(self, name: str, decide: Callable[[], Value]) -> Value:
        if self._prefix + name not in self._made:
            self._made[self._prefix + name] = decide()
        return self._made[self._prefix + name]

    def part(self, name: str) -> "Decisions":
        """Those of one channel or component."""
        return replace(self, _prefix=f"{self._prefix}{name}/")

    def for_block(self) -> "Decisions":
        """What the rehearsal left open, each block decides for itself."""
        return Decisions(False, dict(self._made))
