"""The recommender market of the paper's section 3.2, without the agents."""

from collections.abc import Iterator
from contextlib import contextmanager
from numbers import Integral
from typing import Any, Self

import numpy as np

from compete_env._core.checks import check_int
from compete_env.agents.batch import NO_INDEX, Query, allocate_feedback
from compete_env.data import Preferences, Task
from compete_env.data.arrays import make_read_only
from compete_env.market.base import Market, RoundLog
from compete_env.market.choices import Reputation, has_same_statistics
from compete_env.market.metrics import get_unserved_quality
from compete_env.market.recommendation.sampling import ARRIVAL
from compete_env.market.recommendation.selection import allocate_selection_state, count_selection_bytes
from compete_env.market.recommendation.state import (
    ROUND,
    SEAT,
    TOTAL_FIELDS,
    State,
    replay_history,
    start_rounds,
    step_markets,
    step_round,
)
from compete_env.market.rule_records import create_seat_records, is_custom
from compete_env.market.rules import MAX_ROUNDS, RecommendationRules, clone_rule
from compete_env.market.streams import USER_RULE, create_generator


class RecommenderMarket(Market):
    """A user selects a seat first. `step_round` shows them that seat's item, and draws the next user.

    The free users' rounds come first, and `t` counts up to 0 through them.
    """

    step_kernel = staticmethod(step_round)
    data: Preferences
    rules: RecommendationRules
    state: State
    _custom_choices: list[Any]

    def __setstate__(self, attributes: dict[str, Any]) -> None:
        vars(self).update(attributes)
        if "state" in attributes:
            make_read_only(self.state.matrix)  # a copy is writable, which is another type to the kernels

    def reset(self, keys: np.ndarray, rounds: int, matrices: np.ndarray | None = None) -> None:
        """Start an episode. `matrices` gives each market its own preferences; the first must be `data`."""
        self.check_size(len(keys), rounds)
        self.keys, self.rounds, self.t = keys, rounds, -self._free_count
        matrix = (
            self.data.matrix if matrices is None else make_read_only(matrices.reshape(-1, self.data.n_items))
        )
        self._create_state(matrix, log=np.empty((len(keys), 0), ROUND))
        start_rounds(self.state, self.t)
        if self.has_custom_rules:
            self._reset_custom_choices()
            self._call_custom_choices()

    def step_round(self, actions: np.ndarray) -> None:
        t = self.t
        self.prepare_rounds(t + 1)
        if not step_markets(self.state, t, actions, self.rewards):
            self.check_actions(actions, self.n_actions)
        self.t = t + 1
        if self.has_custom_rules:
            if t >= 0 and len(self.state.present_seats):
                outcomes = self.state.log[:, self._free_count + t][["chooser", "winner", "click"]]
                for choice, outcome in zip(self._custom_choices, outcomes.tolist()):
                    choice.learn(*outcome)
            self._call_custom_choices()

    def prepare_rounds(self, stop: int) -> None:
        if self._free_count + stop > self.state.log.shape[1]:
            self._grow_log(self._free_count + stop, self._free_count + self.rounds)

    reserve_rounds = prepare_rounds

    @contextmanager
    def rewind_for_entrant(self) -> Iterator[None]:
        t, has_custom_rules = self.t, self.has_custom_rules
        selected_seats = self.state.query.seat_indices.copy()
        self.t, self.has_custom_rules = -self.seed_sizes[-1], False
        start_rounds(self.state, self.t)
        yield
        self.t, self.has_custom_rules = t, has_custom_rules
        self.state.query.seat_indices[:] = selected_seats  # a custom choice is not asked again
        start_rounds(self.state, t)

    def create_task(self, seat: int, rounds: int) -> Task:
        sizes: dict[str, Any] = {"n_users": self.data.n_users, "n_items": self.data.n_items}
        return Task("recommendation", rounds, self.n_agents, self.seed_sizes[seat], **sizes)

    def count_max_recipients(self, seats: list[int]) -> int:
        return len(seats) if self.rules.feedback == "all" else 1

    def get_data(self, market_index: int) -> Preferences:
        if market_index == 0 or len(self.state.matrix) == self.data.n_users:
            return self.data
        matrices = self.state.matrix.reshape(len(self.keys), *self.data.matrix.shape)
        return Preferences(matrices[market_index], name=self.data.name)

    def get_round_log(self, start: int = 0, market_index: int = 0) -> RoundLog:
        log = self.state.log[market_index, self._free_count + start : self._free_count + self.t]
        users, winners = log["user"].astype(np.int64), log["winner"].astype(np.int64)
        qualities = self.get_data(market_index).matrix[users, log["item"]]
        qualities[winners == NO_INDEX] = get_unserved_quality(self.data, self.rules)
        return RoundLog(users, winners, qualities)

    def get_last_round(self) -> tuple[int, int, np.ndarray]:
        entry = self.state.log[0, self._free_count + self.t - 1]
        return entry["user"], entry["winner"], np.arange(self.n_agents) == entry["winner"]

    def compute_agent_quality(self, market_index: int) -> np.ndarray:
        seats = self.state.seats[market_index]
        return seats["served_quality"] / np.where(seats["wins"], seats["wins"], np.nan)

    def _set_rules(self, rules: RecommendationRules, n_agents: int) -> None:
        super()._set_rules(rules, n_agents)
        self._free_count = check_int("the sum of seed_size", self.seed_starts[-1], 0, MAX_ROUNDS)
        self.n_actions = self.data.n_items
        self.has_custom_rules = is_custom(rules.choice)

    def _count_state_bytes(self, log_length: int) -> int:
        seat_bytes = SEAT.itemsize + count_selection_bytes(self._rules_record[0], self.data.n_users)
        return self.n_agents * seat_bytes + log_length * ROUND.itemsize

    def _create_state(self, matrix: np.ndarray, log: np.ndarray) -> None:
        """Set `state` and the arrays that go with it, as they are before any round."""
        market_count, n_users = len(self.keys), self.data.n_users
        self.state = State(
            rules=self._rules_record,
            matrix=matrix,
            n_users=n_users,
            free_count=self._free_count,
            free_starts=self.seed_starts,
            present_seats=np.flatnonzero(self.membership.is_present),
            keys=self.keys,
            log=log,
            selection=allocate_selection_state(self._rules_record[0], market_count, n_users, self.n_agents),
            seats=np.repeat(create_seat_records(self.rules, SEAT, self.n_agents)[None], market_count, axis=0),
            arrivals=np.zeros(market_count, ARRIVAL),
            query=Query(np.zeros(market_count, np.int64), np.zeros(market_count, np.int64)),
            feedback=allocate_feedback(np.zeros((market_count, 2), np.int64), self.n_agents),
        )
        if isinstance(self.rules.choice, Reputation) and self.rules.choice.initial_score is not None:
            self.state.selection.scores[:] = self.rules.choice.initial_score
        self.round_feedback = [self.state.feedback]
        self.rewards = np.zeros((market_count, self.n_agents))

    def _migrate_state(self, old: Self) -> None:
        log = old.state.log
        if self._free_count > old._free_count:
            # An entrant's free users follow those of the other seats, as they would have from the start.
            unplayed = np.full((1, self._free_count - old._free_count), NO_INDEX, ROUND)
            log = np.concatenate([log[:, : old._free_count], unplayed, log[:, old._free_count :]], axis=1)
        self._create_state(old.state.matrix, log)
        for name in TOTAL_FIELDS:
            self.state.seats[name][:, : old.n_agents] = old.state.seats[name]
        self.state.query.seat_indices[:] = old.state.query.seat_indices
        if self._has_same_seats(old) and has_same_statistics(self.rules.choice, old.rules.choice):
            users = self.state.selection.users  # with new exploration rates, which depend on `choice.decay`
            users["count"] = old.state.selection.users["count"]
            self.state = self.state._replace(selection=old.state.selection._replace(users=users))
            self.state.seats["served_count"] = old.state.seats["served_count"]
        else:
            replay_history(self.state, self.t)
            self.state.selection.scores[..., ~self.membership.is_present] = -1
        start_rounds(self.state, self.t)
        if self.has_custom_rules:
            self._migrate_custom_choice(old)

    def _migrate_custom_choice(self, old: Self) -> None:
        """Let the waiting user select again, if the rule or the seats have changed."""
        if self.rules.choice is not old.rules.choice or (self.t == 0 and self.n_agents > old.n_agents):
            self._reset_custom_choices()
        elif self._has_same_seats(old):
            return
        else:
            self._custom_choices = [clone_rule(choice) for choice in old._custom_choices]
        if hasattr(self._custom_choices[0], "set_seats"):
            self._custom_choices[0].set_seats(self.state.present_seats.tolist())
        self._call_custom_choices()

    def _reset_custom_choices(self) -> None:
        self._custom_choices = [clone_rule(self.rules.choice) for _ in self.keys]
        for choice, key in zip(self._custom_choices, self.keys.tolist()):
            if hasattr(choice, "reset"):
                choice.reset(self.create_task(0, self.rounds), create_generator(key, USER_RULE))

    def _call_custom_choices(self) -> None:
        """Set each market's selected seat to the result of its `choice`."""
        if self.t < 0 or not len(self.state.present_seats):
            return
        for market_index, choice in enumerate(self._custom_choices):
            seat = choice.choose(self.state.arrivals["chooser"].item(market_index))
            if not isinstance(seat, Integral) or not 0 <= int(seat) < self.n_agents:
                raise ValueError(
                    f"choice gave {seat!r} at round {self.t}, but seats are 0 to {self.n_agents - 1}"
                )
            if self.membership.exit_rounds[int(seat)] <= self.t:
                raise ValueError(
                    f"choice gave {seat} at round {self.t}, but that seat has left: give the rule a method "
                    "set_seats(seats), which receives the present seats"
                )
            self.state.query.seat_indices[market_index] = seat
