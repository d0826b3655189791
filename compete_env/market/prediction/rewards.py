"""The outcome of a round for the seats and for the user."""

import numpy as np

from compete_env._core.jit import Record, kernel
from compete_env.agents.batch import NO_INDEX
from compete_env.market.choices import update_reputation
from compete_env.market.prediction.selection import ABSTAIN


@kernel(inline=True)
def assign_rewards(rules: Record, entry: Record, seats: np.ndarray) -> None:
    """Set each seat's reward for the round `entry`, add to its totals, and set the user's quality."""
    for i, seat in enumerate(seats):
        seat.won = i == entry.winner
        payoff = seat.probability if rules.reward_is_probability else float(seat.won)
        if rules.price_is_set:
            payoff *= seat.price - seat.cost
        seat.reward = payoff - seat.entry_cost if seat.move != ABSTAIN else 0.0
        seat.total_reward += seat.reward
        seat.total_quality += seat.quality
    if entry.winner == NO_INDEX:
        entry.quality = rules.outside_option
        return
    winner = seats[entry.winner]
    entry.quality = winner.quality
    winner.revenue += winner.price
    winner.served_quality += winner.quality


@kernel(inline=True)
def record_selection(
    rules: Record,
    entry: Record,
    seats: np.ndarray,
    quality_windows: np.ndarray,
    user_indices: np.ndarray,
    last_seats: np.ndarray,
) -> None:
    """Count the win of the completed round `entry`, and update the reputation and the user's last seat."""
    if entry.winner != NO_INDEX:
        winner = seats[entry.winner]
        if rules.choice_is_reputation:
            winner.score = update_reputation(quality_windows[entry.winner], winner.wins, entry.quality)
        if len(last_seats):
            last_seats[user_indices[entry.user]] = entry.winner
        winner.wins += 1
