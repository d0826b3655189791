"""Which seats receive which training sample. A team is a set of seats that pool the samples they win."""

from typing import Any, NamedTuple

import numpy as np

from compete_env._core.jit import Record, kernel
from compete_env.agents.batch import NO_INDEX, FeedbackBatch, allocate_feedback
from compete_env.market.rules import PredictionRules

type PendingFeedback = dict[int, list[FeedbackBatch]]  # by the round at whose end it is delivered


class Routing(NamedTuple):
    """How the built-in rules address the samples of the rounds `range(start_round, stop_round)`.

    Attributes:
        teams: By seat, its team, or NO_INDEX if it is absent.
        is_all: Whether every present seat receives every sample, even if no seat won.
    """

    start_round: int
    stop_round: int
    delay: int
    teams: np.ndarray
    is_all: bool

    def is_recipient(self, seat: int, winners: np.ndarray) -> np.ndarray:
        """Return, for each of `winners`, whether `seat` receives the sample of that round."""
        if seat >= len(self.teams) or self.teams[seat] == NO_INDEX:
            return np.zeros(len(winners), bool)
        return np.append(self.teams == self.teams[seat], self.is_all)[winners]  # NO_INDEX selects `is_all`.


def assign_teams(rules: PredictionRules, n_agents: int) -> np.ndarray:
    """Return each seat's team, which is numbered by its lowest seat."""
    teams = np.arange(n_agents)
    for alliance in filter(None, rules.alliances):
        if max(alliance) >= n_agents:
            raise ValueError(f"alliances name seat {max(alliance)}, but seats are 0 to {n_agents - 1}")
        teams[list(alliance)] = min(alliance)
    return np.zeros_like(teams) if rules.feedback == "all" else teams


def list_team_members(teams: np.ndarray, seats: np.ndarray) -> np.ndarray:
    """Return the present seats ordered by team, and set each seat's range in that list in `seats`."""
    members = np.flatnonzero(seats["is_absent"] == 0)
    members = members[teams[members].argsort(stable=True)]
    seats["team_start"] = teams[members].searchsorted(teams, "left")
    seats["team_stop"] = teams[members].searchsorted(teams, "right")
    return members


@kernel(inline=True)
def route_feedback(
    rules: Record,
    log: np.ndarray,
    t: int,
    routing_start: int,
    seats: np.ndarray,
    team_members: np.ndarray,
    feedback: FeedbackBatch,
    market: int,
) -> None:
    """Address the sample that is due at the end of round `t`, unless its round is before `routing_start`."""
    start = stop = 0
    sample_round = t - rules.delay
    if sample_round >= routing_start and log[sample_round].sample_row != NO_INDEX:
        entry = log[sample_round]
        feedback.row_indices[market] = entry.sample_row
        feedback.targets[market] = entry.sample_target
        if rules.feedback_is_all:
            stop = len(team_members)
        elif entry.winner != NO_INDEX:
            start, stop = seats[entry.winner].team_start, seats[entry.winner].team_stop
    feedback.recipient_counts[market] = stop - start
    for position in range(stop - start):
        feedback.recipients[market, position] = team_members[start + position]


def collect_pending_feedback(market: Any) -> PendingFeedback:
    """Return a single market's undelivered samples, addressed under its current seats and rules."""
    state, t = market.state, market.t
    pending = {due: batches.copy() for due, batches in market.pending_feedback.items() if due >= t}
    first_due = max(t, state.routing_start + market.rules.delay)
    for due in range(first_due, min(t + market.rules.delay, market.rounds)):
        feedback = allocate_feedback(np.zeros(1, np.float32), market.n_agents)
        route_feedback(
            state.rules[0],
            state.log[0],
            due,
            state.routing_start,
            state.seats[0],
            state.team_members,
            feedback,
            0,
        )
        if feedback.recipient_counts.item():
            pending.setdefault(due, []).append(feedback)
    if market.custom_feedback:
        for due, batches in market.custom_feedback.iterate_delayed_feedback():
            pending.setdefault(due, []).extend(batches)
    return pending
