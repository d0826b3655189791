"""The observation fields that describe a seat's learner."""

from typing import NamedTuple

import numpy as np

from compete_env._core.jit import Record, kernel
from compete_env.agents.batch import Uncertainty
from compete_env.agents.uncertainty import compute_entropy_term
from compete_env.envs.games.layout import Field

# The leading fields of the pricing and strategy observations, and their indices.
LEARNER_FIELDS = dict.fromkeys(("confidence", "entropy", "novelty", "data"), Field())
CONFIDENCE, ENTROPY, NOVELTY, DATA = range(len(LEARNER_FIELDS))


class ObservationState(NamedTuple):
    """The inputs of the observation kernels. Arrays have shape (markets, seats, ...).

    Attributes:
        sample_counts: The number of samples that each learner has received.
        uncertainty: What the learners report about the next user.
        recent_shares: The exponential moving average of each seat's wins.
        last_prices: Each seat's price in the last round.
        mean_squared_distance: The mean squared distance between two users, which scales novelty.
        n_classes: The number of classes, or 0 for regression.
        rounds: The length of the episode.
    """

    sample_counts: np.ndarray
    uncertainty: Uncertainty
    recent_shares: np.ndarray
    last_prices: np.ndarray
    mean_squared_distance: float
    n_classes: int
    rounds: int


@kernel(inline=True)
def compute_novelty(state: ObservationState, market: int, seat_index: int) -> float:
    """Return the distance from the next user to a seat's nearest sample, on a scale from 0 to 1."""
    distances, scale = state.uncertainty.nearest_squared_distances, state.mean_squared_distance
    return 1 - scale / (min(distances[market, seat_index, 0], distances[market, seat_index, 1]) + scale)


@kernel(inline=True)
def compute_confidence(state: ObservationState, market: int, seat_index: int) -> float:
    """Return a seat's highest class probability, or a substitute from the distances to its samples."""
    probability = state.uncertainty.class_scores[market, seat_index, CONFIDENCE]
    if not np.isnan(probability):
        return probability
    if not state.n_classes:
        return 1 - compute_novelty(state, market, seat_index)
    same_distance = state.uncertainty.nearest_squared_distances[market, seat_index, 0]
    other_distance = state.uncertainty.nearest_squared_distances[market, seat_index, 1]
    other_distance = other_distance if other_distance < np.inf else state.mean_squared_distance
    total_distance = same_distance + other_distance
    return other_distance / total_distance if total_distance > 0 else 0.5


@kernel(inline=True)
def compute_entropy(state: ObservationState, market: int, seat_index: int, confidence: float) -> float:
    """Return the normalized entropy of a seat's class probabilities, or a substitute from `confidence`."""
    if not np.isnan(state.uncertainty.class_scores[market, seat_index, CONFIDENCE]):
        return state.uncertainty.class_scores[market, seat_index, ENTROPY]
    if not state.n_classes:
        return compute_novelty(state, market, seat_index)
    entropy = (compute_entropy_term(confidence) + compute_entropy_term(1 - confidence)) / np.log(2)
    return min(entropy, 1.0) if confidence > 0.5 else 1.0


@kernel(inline=True)
def write_learner_fields(
    state: ObservationState, market: int, seat_index: int, seat: Record, observation: np.ndarray
) -> None:
    """Write the LEARNER_FIELDS of `seat`, which has index `seat_index` in `market`, to `observation`."""
    confidence = compute_confidence(state, market, seat_index)
    observation[CONFIDENCE] = confidence
    observation[ENTROPY] = compute_entropy(state, market, seat_index, confidence)
    observation[NOVELTY] = compute_novelty(state, market, seat_index)
    observation[DATA] = state.sample_counts[market, seat_index] / (seat.seed_size + state.rounds)
