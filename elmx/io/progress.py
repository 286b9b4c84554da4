"""A progress bar for long passes over data, shown only on a terminal."""

import sys
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

_DISPLAY_DELAY_SECONDS = 1.0


@contextmanager
def show_progress(description: str) -> Iterator[Callable[[float], None]]:
    """Yield a function that takes the completed fraction. The bar appears only after an initial delay."""
    start_time = time.monotonic()
    bar: Any = None

    with ExitStack() as exit_stack:

        def update_progress(fraction: float) -> None:
            nonlocal bar
            is_due = bar is None and time.monotonic() - start_time > _DISPLAY_DELAY_SECONDS
            if is_due and sys.stderr is not None and sys.stderr.isatty():
                from rich.console import Console
                from rich.progress import Progress

                bar = exit_stack.enter_context(Progress(console=Console(stderr=True), transient=True))
                bar.add_task(description, total=1)
            if bar is not None:
                bar.update(bar.task_ids[0], completed=fraction)

        yield update_progress
