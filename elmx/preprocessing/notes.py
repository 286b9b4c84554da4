"""Notes tell the user which rows and columns were skipped or imputed, without raising or warning."""

from collections.abc import Iterable, Iterator
from typing import Any

_MAX_LISTED_ITEMS = 5


def format_list(items: Any, total_count: int | None = None, limit: int = _MAX_LISTED_ITEMS) -> str:
    """Join the first `limit` items, and say how many more there are out of `total_count`."""
    shown = items[:limit]
    omitted_count = (len(items) if total_count is None else total_count) - len(shown)
    return ", ".join(map(str, shown)) + (f" and {omitted_count:,} more" if omitted_count else "")


class Notes:
    """Collects notes over any number of batches, in constant memory.

    Iterating over it yields each note once, as a sentence, in the order in which they were first added.

    Examples
    --------
    >>> notes = Notes()
    >>> notes.add("The table has no header.")
    >>> notes.add_rows("Skipped as blank", [3, 8])
    >>> list(notes)
    ['The table has no header.', 'Skipped as blank: rows 3, 8.']
    """

    def __init__(self) -> None:
        self._events: dict[str, tuple[int, list[Any]]] = {}

    def add(self, sentence: str) -> None:
        """Record a complete sentence, unless it is already recorded."""
        self._events.setdefault(sentence, (0, []))

    def add_rows(self, event: str, row_labels: Any) -> None:
        """Record that `event` applies to `row_labels`, a sequence that may be empty."""
        if len(row_labels):
            row_count, examples = self._events.get(event, (0, []))
            examples = [*examples, *row_labels[:_MAX_LISTED_ITEMS]][:_MAX_LISTED_ITEMS]
            self._events[event] = (row_count + len(row_labels), examples)

    def extend(self, sentences: Iterable[str]) -> None:
        """Record several complete sentences."""
        for sentence in sentences:
            self.add(sentence)

    def __iter__(self) -> Iterator[str]:
        for event, (row_count, examples) in self._events.items():
            if row_count:
                yield f"{event}: row{'s' if row_count > 1 else ''} {format_list(examples, row_count)}."
            else:
                yield event
