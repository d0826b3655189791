"""Summaries of data sets, and the report of what loading changed."""

import html
import warnings
from collections import defaultdict
from typing import Any

_MAX_ITEMS_PER_LINE = 60


class DataWarning(UserWarning):
    """A warning that loading changed a table in a way that no argument requested.

    `load` and `Preferences.from_ratings` emit at most one for each call. It lists the rows and columns that
    were dropped, and the codes that were taken as missing values. To silence it, call
    `warnings.simplefilter("ignore", ce.DataWarning)`.
    """


class Report:
    """The changes made in loading. Each heading has one line, which lists the affected items."""

    def __init__(self) -> None:
        self._items: dict[str, list[str]] = defaultdict(list)
        self._warning_headings: set[str] = set()

    def add_note(self, heading: str, item: str, detail: str = "") -> None:
        """Add `item`, with `detail` in parentheses, to the summary's line for `heading`."""
        self._items[heading].append(f"{item} ({detail})" if detail else item)

    def add_warning(self, heading: str, item: str, detail: str = "") -> None:
        """Add a note, and include the line for `heading` in the warning too."""
        self._warning_headings.add(heading)
        self.add_note(heading, item, detail)

    def format_lines(self) -> list[str]:
        """Return the summary's lines, sorted by heading."""
        return [self._format_line(heading) for heading in sorted(self._items)]

    def emit_warning(self, source_name: str, remedy: str) -> None:
        """Emit all warnings as one `DataWarning`, attributed to the line that called the public loader."""
        if self._warning_headings:
            lines = "".join(f"\n  {self._format_line(heading)}" for heading in sorted(self._warning_headings))
            warnings.warn(
                f"{source_name} was changed in loading ({remedy}):{lines}", DataWarning, stacklevel=4
            )

    def _format_line(self, heading: str) -> str:
        items = self._items[heading]
        omitted_count = len(items) - _MAX_ITEMS_PER_LINE
        suffix = f" and {omitted_count:,} more" if omitted_count > 0 else ""
        return f"{heading}: {', '.join(items[:_MAX_ITEMS_PER_LINE])}{suffix}"


class Summarized:
    """A mixin that makes notebooks display an object's `summary()`."""

    def summary(self) -> str:
        """Return a multi-line description of the object."""
        raise NotImplementedError

    def _repr_html_(self) -> str:
        return f'<pre style="white-space: pre-wrap">{html.escape(self.summary())}</pre>'

    def _repr_pretty_(self, printer: Any, cycle: bool) -> None:
        printer.text(self.summary())
