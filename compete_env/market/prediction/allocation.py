"""Which rows of a data set can be users, and how many remain for seed sets and the control."""

import copy
from typing import NamedTuple, Self

import numpy as np

from compete_env.data import Dataset, Phases
from compete_env.data.dataset import Phase
from compete_env.market.defaults import UnpairedControlError, record_default
from compete_env.market.prediction.overlap import OrderedOverlap, RandomOverlap, has_shared_people
from compete_env.market.rules import MAX_ROUNDS, PredictionRules

_NO_ROW_TABLE = np.empty((0, 0), np.int32)


class UserRows(NamedTuple):
    """The rows from which one phase's users come: `row_count` rows from `first_row` on.

    Attributes:
        seed_row_count: The number of the phase's leading training rows from which seed sets are drawn.
        rows_per_round: In ordered data, 2 if every other row is kept for the control, and otherwise 1.
        max_rounds: The number of rounds for which the rows last.
    """

    first_row: int
    row_count: int
    seed_row_count: int
    rows_per_round: int
    max_rounds: int


class RowAllocator:
    """Counts the rows of each phase. Phases with the same users share a `source`, which is counted once.

    Attributes:
        user_rows: By phase.
        max_rounds: The maximum length of an episode.
        start_round: The round from which the current rules hold.
        used_counts: By source, the rows that seed sets and the control took before `start_round`.
    """

    def __init__(self, data: Dataset, rules: PredictionRules, seed_count: int, split: str) -> None:
        _check_order_rules(data, rules, seed_count, split)
        self._data = data
        self.start_round = 0
        self.used_counts = {phase.source: 0 for phase in data.phases} | {0: seed_count}
        self.user_rows = [
            _find_user_rows(data, phase, rules, self.used_counts[phase.source], split)
            for phase in data.phases
        ]
        self.max_rounds = self.user_rows[0].max_rounds
        if isinstance(data, Phases):
            self.max_rounds = min(data.phases[-1].rounds.stop, MAX_ROUNDS)
            for index, (phase, rows) in enumerate(zip(data.phases, self.user_rows)):
                remaining = rows.max_rounds - self.count_users(phase, phase.rounds.start)
                if remaining < len(phase.rounds):
                    raise ValueError(
                        f"phase {index} lasts {len(phase.rounds):,} rounds, but has {remaining:,} {split} "
                        "users left for them: shorten it, or pass replace=True to let users come again"
                    )
        # The rows that were taken from the back before `start_round`, as (source, count) in order of time.
        self._back_requests = [(0, seed_count)]
        self._overlap: OrderedOverlap | RandomOverlap | None = None
        if isinstance(data, Phases) and not rules.replace and has_shared_people(data):
            if data.ordered:
                self._overlap = OrderedOverlap(data, self.user_rows, split)
            else:
                self._overlap = RandomOverlap(data, split)

    def create_row_table(self, keys: np.ndarray, rules: PredictionRules, rounds: int) -> np.ndarray:
        """Return `SamplingConfig.row_table` for the markets `keys`, in an episode of `rounds` rounds.

        Raises:
            ValueError: If the people whom phases share do not last for the seed sets and the control.
        """
        if self._overlap is None:
            return _NO_ROW_TABLE
        control_requests = self._list_control_requests(rounds) if rules.feedback == "iid" else []
        return self._overlap.create_row_table(keys, self._back_requests + control_requests)

    def record_defaults(self, rules: PredictionRules, split: str) -> None:
        """Record the default for `rules.first_user`, if it selects the users of `split`."""
        if self._data.ordered and rules.first_user is None and split == "train":
            record_default("first_user", self.user_rows[0].first_row, self._data)

    def count_users(self, phase: Phase, t: int) -> int:
        """Return the number of users from the source of `phase` in the rounds before `t`."""
        spans = (other.rounds for other in self._data.phases if other.source == phase.source)
        return sum(len(range(span.start, min(span.stop, t))) for span in spans)

    def advance_to(self, t: int, had_controls: bool, seed_count: int) -> Self:
        """Return the allocator from round `t` on, after an entrant has taken `seed_count` rows."""
        allocator, phases = copy.copy(self), self._data.phases
        allocator.start_round = t
        requests = self._list_control_requests(t) if had_controls and not self._data.ordered else []
        requests.append((phases[self._data.get_phase_index(t)].source, seed_count))
        if self._overlap is not None:
            allocator._back_requests = self._back_requests + [request for request in requests if request[1]]
        allocator.used_counts = dict(self.used_counts)
        for source, count in requests:
            allocator.used_counts[source] += count
        return allocator

    def check_capacity(self, rules: PredictionRules, rounds: int, seed_count: int) -> None:
        """Raise `ValueError` if the rows do not last for an entrant's `seed_count` rows or the control."""
        data, has_controls = self._data, rules.feedback == "iid"
        if data.ordered and (has_controls or rules.keep_controls) != (self.user_rows[0].rows_per_round == 2):
            raise ValueError(
                "in ordered data the control takes every other row, so feedback can change to "
                "'iid' only under keep_controls=True"
            )
        if rules.replace and not data.ordered:
            return
        for source, required_count in self.used_counts.items():
            if not data.ordered:
                required_count += self.count_users(data.phases[source], rounds)
                required_count += has_controls * self._count_recent_users(data.phases[source], rounds)
            shortfall = required_count - self.user_rows[source].seed_row_count
            if shortfall <= 0:
                continue
            remedy = "make the competition with fewer rounds, or with replace=True"
            if not seed_count:
                raise ValueError(
                    f"feedback='iid' needs {shortfall:,} more rows than {data.name} has: {remedy}"
                )
            if data.ordered:
                remedy = "raise first_user, since seed rows come from before it"
            raise ValueError(
                f"the entrant needs {seed_count:,} seed rows, but {data.name} has {seed_count - shortfall:,} "
                f"left that are otherwise unused: lower its seed_size, or {remedy}"
            )

    def _list_control_requests(self, t: int) -> list[tuple[int, int]]:
        """Return each phase's source and its number of rounds between `start_round` and round `t`."""
        return [
            (phase.source, len(range(max(phase.rounds.start, self.start_round), min(phase.rounds.stop, t))))
            for phase in self._data.phases
        ]

    def _count_recent_users(self, phase: Phase, t: int) -> int:
        """Return the number of users from the source of `phase` between `start_round` and round `t`."""
        return self.count_users(phase, t) - self.count_users(phase, self.start_round)


def _check_order_rules(data: Dataset, rules: PredictionRules, seed_count: int, split: str) -> None:
    if not data.ordered and (rules.first_user is not None or rules.keep_controls):
        name = "keep_controls" if rules.first_user is None else "first_user"
        raise ValueError(f"{name} is for ordered data, but {data.name}'s users come at random")
    if data.ordered and rules.feedback == "iid" and not rules.keep_controls:
        raise UnpairedControlError(
            f"feedback='iid' takes one user from each pair of {data.name}'s ordered rows: for equal users, "
            "pass keep_controls=True to this run and to those that it is compared with"
        )
    n_train = len(data.phases[0].train)
    if rules.first_user is not None and (split == "test" or not seed_count <= rules.first_user < n_train):
        raise ValueError(
            f"first_user must be a training row after the {seed_count:,} of the seed sets, and is for "
            f"split='train': {data.name} has {n_train:,}, got first_user={rules.first_user:,}"
        )


def _find_user_rows(
    data: Dataset, phase: Phase, rules: PredictionRules, seed_count: int, split: str
) -> UserRows:
    """Return the rows of the users of `phase`, or raise `ValueError` if the seed sets leave none."""
    has_controls = rules.feedback == "iid"
    rows = phase.train if split == "train" else phase.test
    seed_row_count, rows_per_round = len(phase.train), 1
    unused_count = len(phase.train) - seed_count
    if data.ordered:
        if split == "train":
            seed_row_count = seed_count if rules.first_user is None or phase.source else rules.first_user
            rows = rows[seed_row_count:]
        rows_per_round = 2 if has_controls or rules.keep_controls else 1
        max_rounds = len(rows) // rows_per_round if unused_count >= 0 else 0
    elif rules.replace:
        max_rounds = MAX_ROUNDS
    elif split == "train":
        max_rounds = unused_count // 2 if has_controls else unused_count
    else:
        max_rounds = min(unused_count, len(rows)) if has_controls or unused_count < 0 else len(rows)
    if max_rounds < 1:
        remedy = "lower seed_size or first_user" if data.ordered else "lower seed_size, or pass replace=True"
        raise ValueError(
            f"the seed sets take {seed_count:,} rows, which leaves no users among {data.name}'s "
            f"{len(phase.train):,} training rows: {remedy}"
        )
    max_rounds = MAX_ROUNDS if rules.replace else min(max_rounds, MAX_ROUNDS)
    return UserRows(rows.start, len(rows), seed_row_count, rows_per_round, max_rounds)
