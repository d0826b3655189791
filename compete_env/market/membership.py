"""Which seats are in a market in which rounds, and the market's events."""

from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple, Self

import numpy as np

from compete_env._core.history import History

_NO_EXIT = 2**62
_SEAT_EVENT_PHRASES = {
    "enter": "enters",
    "leave": "leaves",
    "add_training_rows": "adds {}",
    "delete_training_rows": "deletes {}",
    "replace_agent": "switches to {}",
}


class Event(NamedTuple):
    """Something that happened after `round` rounds. `kind` is "phase", or a method of `Competition`."""

    round: int
    kind: str
    seat: int | None = None
    detail: str = ""

    def format_label(self, seat_names: list[str]) -> str:
        """Return the event in a few words, for a plot."""
        if self.seat is not None:
            return f"{seat_names[self.seat]} {_SEAT_EVENT_PHRASES[self.kind].format(self.detail)}"
        return f"phase {self.detail}" if self.kind == "phase" else self.detail

    def format_line(self, seat_names: list[str]) -> str:
        """Return the event with its round and an entrant's rules."""
        seat_rules = f" with {self.detail}" if self.kind == "enter" and self.detail else ""
        return f"round {self.round:,}: {self.format_label(seat_names)}{seat_rules}"


@dataclass(frozen=True, eq=False)
class Membership:
    """Seat i takes part in the rounds `range(entry_rounds[i], exit_rounds[i])`."""

    initial_rules: Any
    entry_rounds: np.ndarray
    exit_rounds: np.ndarray
    events: History[Event] = field(default_factory=History)

    @classmethod
    def from_start(cls, rules: Any, n_agents: int) -> Self:
        """Return the membership of `n_agents` seats that are all present from round 0."""
        return cls(rules, np.zeros(n_agents, np.int64), np.full(n_agents, _NO_EXIT))

    @property
    def is_present(self) -> np.ndarray:
        """By seat, whether it is in the market now."""
        return self.exit_rounds == _NO_EXIT

    @property
    def has_entry_or_exit(self) -> bool:
        """Whether any seat entered after round 0 or has left."""
        return bool(self.entry_rounds.any() or not self.is_present.all())

    def count_rounds(self, start: int, stop: int) -> np.ndarray:
        """Return, by seat, in how many of the rounds `range(start, stop)` it was present."""
        return np.maximum(np.minimum(self.exit_rounds, stop) - np.maximum(self.entry_rounds, start), 0)

    def count_seats_at_entry(self, seat: int) -> int:
        """Return the number of seats, present or not, when `seat` was created."""
        entrant_count = sum(event.kind == "enter" for event in self.events)
        return max(len(self.entry_rounds) - entrant_count, seat + 1)

    def apply_event(self, event: Event) -> Self:
        """Return the membership after `event`."""
        entry_rounds, exit_rounds = self.entry_rounds, self.exit_rounds.copy()
        if event.kind == "enter":
            entry_rounds = np.append(entry_rounds, event.round)
            exit_rounds = np.append(exit_rounds, _NO_EXIT)
        elif event.kind == "leave":
            exit_rounds[event.seat] = event.round
        events = self.events.with_item(event)
        return replace(self, entry_rounds=entry_rounds, exit_rounds=exit_rounds, events=events)
