"""A progress bar that costs nothing until a run turns out to be long."""

import sys
import time
from typing import Any

_PATIENCE = 1.0


def _is_watched() -> bool:
    """Whether output goes to a terminal or a notebook."""
    return "ipykernel" in sys.modules or bool(sys.stderr and sys.stderr.isatty())


class Progress:
    """Call it with how much is done, and of how much. ``shown=None`` shows it to a watcher."""

    def __init__(self, shown: bool | None, unit: str) -> None:
        self.shown = _is_watched() if shown is None else bool(shown)
        self._unit, self._due = unit, time.monotonic() + (0 if shown else _PATIENCE)
        self._bar: Any = None

    def __call__(self, done: float, total: int) -> None:
        if self._bar is None:
            if not self.shown or time.monotonic() < self._due:
                return
            from tqdm.auto import tqdm

            self._bar = tqdm(initial=done, total=total, unit=self._unit, unit_scale=total > 9999)
        self._bar.total = total
        self._bar.n = done
        self._bar.update(0)

    def finish(self, total: int) -> None:
        """Fill the bar, if there is one."""
        if self._bar is not None:
            self(total, total)

    def __enter__(self) -> Progress:
        return self

    def __exit__(self, *_: object) -> None:
        if self._bar is not None:
            self._bar.close()
