"""Progress callbacks for long-running work."""

import re
import sys
import time
from collections.abc import Callable, Iterator, Sequence
from typing import TypeVar

Progress = Callable[[float, str], None]
"""Called with the fraction done (0 to 1) and the name of the stage."""

T = TypeVar("T")
_BAR_FORMAT = "{percentage:3.0f}%|{bar:20}| {elapsed}<{remaining} {desc}"
_LOG_LINE_INTERVAL_SECONDS = 5


def ignore_progress(fraction: float, stage: str) -> None:
    """Discard a progress report."""


def scale_progress(progress: Progress, start: float, end: float) -> Progress:
    """Return a callback that maps a step's own 0 to 1 onto `start` to `end` of `progress`."""
    return lambda fraction, stage: progress(start + fraction * (end - start), stage)


def iterate_with_progress(items: Sequence[T], progress: Progress, stage: str) -> Iterator[T]:
    """Yield the items, and report to `progress` before each one."""
    for index, item in enumerate(items):
        progress(index / len(items), f"{stage} ({index + 1} of {len(items)})")
        yield item


class TerminalProgress:
    """A progress callback for standard error: a bar on a terminal, and one line a stage in a file or pipe."""

    def __init__(self) -> None:
        self._bar = None
        if sys.stderr.isatty():
            from tqdm import tqdm

            self._bar = tqdm(total=1.0, bar_format=_BAR_FORMAT, leave=False, miniters=0)
        self._last_stage, self._last_line_time = "", 0.0

    def __call__(self, fraction: float, stage: str) -> None:
        stage_name = re.sub(r"[\d.]+", "", stage)
        is_new_stage, self._last_stage = stage_name != self._last_stage, stage_name
        if self._bar is not None:
            self._bar.set_description_str(stage, refresh=False)
            if not self._bar.update(min(fraction, 1.0) - self._bar.n) and is_new_stage:
                self._bar.refresh()
        elif is_new_stage or time.monotonic() - self._last_line_time >= _LOG_LINE_INTERVAL_SECONDS:
            self._last_line_time = time.monotonic()
            print(f"[{fraction:4.0%}] {stage}", file=sys.stderr, flush=True)

    def close(self) -> None:
        """Erase the bar."""
        if self._bar is not None:
            self._bar.close()
