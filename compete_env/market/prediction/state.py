"""The arrays of a prediction market, and the kernel that plays one round on them."""

from typing import NamedTuple

import numpy as np

from compete_env._core.jit import cache_dispatch, kernel, prefetch
from compete_env.agents.batch import NO_INDEX, FeedbackBatch, Query
from compete_env.agents.calls import find_invalid_action
from compete_env.market.prediction.feedback import route_feedback
from compete_env.market.prediction.rewards import assign_rewards, record_selection
from compete_env.market.prediction.scoring import score_seats
from compete_env.market.prediction.selection import select_winner
from compete_env.market.rule_records import get_seat_fields
from compete_env.market.rules import StrategyRules

TOTAL_FIELDS = "total_quality", "total_reward", "revenue", "served_quality"
SEAT = np.dtype(
    [
        ("quality", float),  # of the seat's output in the last round
        ("score", float),  # what users select by: that quality, or the seat's reputation
        ("probability", float),  # of winning the last round
        ("reward", float),
        *((name, float) for name in TOTAL_FIELDS),
        *get_seat_fields(StrategyRules),
        ("move", np.int32),  # ABSTAIN, ENTER or BID
        ("is_absent", np.int32),
        ("team_start", np.int32),  # the seat's wins go to `team_members[team_start:team_stop]`
        ("team_stop", np.int32),
        ("wins", np.int32),
        ("won", np.int32),
    ],
    align=True,
)
_PREFETCH_DISTANCE = 6  # markets


class State(NamedTuple):
    """What a round reads and writes. From `log` on, arrays have a leading axis of markets.

    Attributes:
        rules: One record of the rules that all seats share.
        routing_start: The first round whose sample `route_feedback` delivers. Earlier ones are pending.
        team_members: The present seats, ordered by team.
        bias: By group of users and seat.
        row_groups: By row, its index in `bias`. It is empty unless the bias differs by group.
        user_indices: By row, the user that it belongs to. It is empty until there is a switching cost.
        log: A `ROUND` record for each round, drawn up to and including the next round at least.
        seats: A `SEAT` record for each seat.
        quality_windows: By seat, the ring buffer of qualities behind its reputation.
        last_seats: By user, the seat that they last selected. It is empty until there is a switching cost.
        query: The next user.
        feedback: The sample that the last round delivered.
    """

    rules: np.ndarray
    n_classes: int
    n_actions: int
    routing_start: int
    team_members: np.ndarray
    bias: np.ndarray
    row_groups: np.ndarray
    user_indices: np.ndarray
    log: np.ndarray
    seats: np.ndarray
    quality_windows: np.ndarray
    last_seats: np.ndarray
    query: Query
    feedback: FeedbackBatch


@kernel(inline=True)
def _select_round_winner(state: State, market: int, t: int) -> int:
    """Return the seat that the user of round `t` selects by the seats' current scores, or NO_INDEX."""
    rules, entry = state.rules[0], state.log[market, t]
    bias = state.bias[state.row_groups[entry.user] if len(state.row_groups) else 0]
    last_seat = state.last_seats[market, state.user_indices[entry.user]] if rules.switching_cost else NO_INDEX
    return select_winner(rules, entry, state.seats[market], bias, last_seat)


@cache_dispatch
@kernel()
def select_next_winners(state: State, t: int) -> None:
    """Write each market's winner of round `t` to `query.seat_indices`, if no score depends on that round."""
    for market in range(len(state.seats)):
        state.query.seat_indices[market] = _select_round_winner(state, market, t)


@kernel(inline=True)
def step_round(state: State, market: int, t: int, actions: np.ndarray) -> None:
    """Play round `t` of one market with valid `actions`. Every interface goes through this function."""
    rules, log, seats = state.rules[0], state.log[market], state.seats[market]
    entry, last_seats = log[t], state.last_seats[market]

    score_seats(rules, state.n_classes, entry.target, seats, actions[market])
    entry.winner = _select_round_winner(state, market, t)
    assign_rewards(rules, entry, seats)
    record_selection(rules, entry, seats, state.quality_windows[market], state.user_indices, last_seats)
    route_feedback(rules, log, t, state.routing_start, seats, state.team_members, state.feedback, market)

    next_user = state.query.row_indices[market] = log[t + 1].user
    if rules.switching_cost:  # the last seats of many markets outgrow the cache
        prefetch(np.int64(last_seats[state.user_indices[next_user] :].ctypes.data))


@cache_dispatch
@kernel(nogil=True)
def step_markets(state: State, t: int, actions: np.ndarray) -> bool:
    """Play round `t` of every market and return True, or return False if any of `actions` is invalid."""
    if find_invalid_action(actions, state.n_actions) >= 0:
        return False
    for market in range(len(actions)):
        if market + _PREFETCH_DISTANCE < len(actions):  # its next two rounds lie far from this market's
            address = np.int64(state.log[market + _PREFETCH_DISTANCE, t:].ctypes.data)
            for offset in (0, 64, 2 * state.log.itemsize - 1):
                prefetch(address + offset)
        step_round(state, market, t, actions)
    return True


@kernel()
def replay_history(state: State, t: int) -> None:
    """Rebuild a single market's wins, reputations and last seats from its first `t` rounds."""
    for entry in state.log[0, :t]:
        record_selection(
            state.rules[0],
            entry,
            state.seats[0],
            state.quality_windows[0],
            state.user_indices,
            state.last_seats[0],
        )
