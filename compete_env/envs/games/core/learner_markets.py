"""Prediction markets together with the learners of all their seats, for one episode."""

from typing import Any

import numpy as np

from compete_env._core.jit import cache_dispatch, kernel
from compete_env.agents.batch import NO_INDEX, FeedbackBatch, Uncertainty
from compete_env.envs.games.learners import ObservationState
from compete_env.market.context import create_learners
from compete_env.market.prediction.feedback import assign_teams
from compete_env.market.prediction.market import PredictionMarket

_SHARE_SMOOTHING = 0.05  # The exponential moving average of a seat's share spans about 20 users.


class LearnerMarkets:
    """Runs rounds and trains the learners, which predict only when `refresh` or a round requires it.

    Args:
        market: The markets, just after `reset`.
        templates: The template of each seat's learner, by seat index.
        mean_squared_distance: The mean squared distance between two users.
        measured_seats: The seats whose learners report their uncertainty, or None if that is decided by
            a later call of `measure_all_seats`.

    Attributes:
        state: What the observations are computed from. Its `uncertainty` is current after `refresh`.
    """

    def __init__(
        self,
        market: PredictionMarket,
        templates: dict[int, Any],
        mean_squared_distance: float,
        measured_seats: np.ndarray | None,
    ) -> None:
        self.market = market
        shape = market.state.seats.shape
        uncertainty = Uncertainty(
            is_measured=np.zeros(market.n_agents, bool),
            nearest_squared_distances=np.zeros((*shape, 2)),
            class_scores=np.full((*shape, 2), np.nan),
        )
        self._feedback_history: list[FeedbackBatch] | None = None
        if measured_seats is None:
            self._feedback_history = []
        else:
            uncertainty.is_measured[measured_seats] = True
        self._templates = {seat: market.prepare_template(template) for seat, template in templates.items()}
        self.learners = create_learners(market, self._templates, uncertainty=uncertainty)
        sample_counts = market.state.seats["seed_size"].astype(np.int32)
        for seat in templates:
            sample_counts[self.learners.context.get_trained_markets(seat), seat] = 0
        self.state = ObservationState(
            sample_counts=sample_counts,
            uncertainty=uncertainty,
            recent_shares=np.full(shape, 1 / market.n_agents),
            last_prices=np.zeros(shape),
            mean_squared_distance=mean_squared_distance,
            n_classes=market.data.n_classes,
            rounds=market.rounds,
        )
        self._teams = assign_teams(market.rules, market.n_agents)
        self._predictions = market.create_actions()
        self._unlearned_feedback: list[FeedbackBatch] | None = []  # None while the predictions are current
        self._addressed_seats: np.ndarray | None = None  # of the last round's sample
        self._delayed_recipients: dict[int, np.ndarray] = {}  # by the round at whose end they receive it

    def refresh(self) -> None:
        """Train the learners on the feedback so far, and let them predict for the next user."""
        round_feedback = self._unlearned_feedback
        if round_feedback is None:
            return
        if not self.learners.batches:
            self.learners.reset()
        self.learners.update(round_feedback)
        self.learners.predict(self.market.state.query, self._predictions)
        self._unlearned_feedback = None
        if self._feedback_history is not None:
            self._feedback_history += [FeedbackBatch(*map(np.copy, feedback)) for feedback in round_feedback]

    def measure_all_seats(self) -> None:
        """Make every learner report its uncertainty from now on, if `measured_seats` was None.

        The measurement requires other batches, so new learners replay the feedback so far.
        """
        if self._feedback_history is None:
            return
        self.state.uncertainty.is_measured[:] = True
        self.learners = create_learners(self.market, self._templates, uncertainty=self.state.uncertainty)
        self._unlearned_feedback = self._feedback_history + (self._unlearned_feedback or [])
        self._feedback_history = None

    def run_round(self) -> None:
        """Play one round with the offers in `market.state.seats`."""
        market = self.market
        if self._unlearned_feedback is not None:
            self.refresh()
        market.step_round(self._predictions)
        _record_round(self.state, market.state.seats, market.state.feedback)
        self._unlearned_feedback = market.round_feedback
        self._addressed_seats = None
        if (
            self._delayed_recipients
            and (mask := self._delayed_recipients.pop(market.t - 1, None)) is not None
        ):
            _add_recipients(market.state.feedback, mask, self.state.sample_counts)

    def deliver_sample(self, mask: np.ndarray) -> np.ndarray:
        """Address the last round's sample to the seats in `mask`, and return the new recipients."""
        market = self.market
        if self._addressed_seats is None:
            self._addressed_seats = self._find_addressed_seats()
        new_recipients = np.logical_and(mask, ~self._addressed_seats, order="C")
        self._addressed_seats |= new_recipients
        if delay := market.rules.delay:
            due_round = market.t - 1 + delay
            self._delayed_recipients[due_round] = new_recipients | self._delayed_recipients.get(
                due_round, False
            )
            return new_recipients
        # One feedback for all recipients lets a batch store the row once.
        feedback = market.state.feedback
        if not self._unlearned_feedback or self._unlearned_feedback[-1] is not feedback:
            feedback.recipient_counts[:] = 0
            self._unlearned_feedback = [*(self._unlearned_feedback or ()), feedback]
        _add_recipients(feedback, new_recipients, self.state.sample_counts)
        return new_recipients

    def compute_data_fractions(self) -> np.ndarray:
        """Return each seat's sample count divided by the maximum possible."""
        return self.state.sample_counts / (self.market.state.seats["seed_size"] + self.market.rounds)

    def compute_time_left(self) -> np.ndarray:
        """Return the remaining fraction of the episode, with shape (markets, 1)."""
        return np.full((len(self.market.keys), 1), 1 - self.market.t / self.market.rounds)

    def _find_addressed_seats(self) -> np.ndarray:
        """Return the seats that the rules give the last round's sample to, or all if it has no sample."""
        market = self.market
        if market.rules.feedback == "all":
            return np.ones(market.state.seats.shape, bool)
        entries = market.state.log[:, market.t - 1]
        winner_teams = np.where(entries["winner"] == NO_INDEX, NO_INDEX, self._teams[entries["winner"]])
        return (winner_teams[:, None] == self._teams) | (entries["sample_row"] == NO_INDEX)[:, None]


@cache_dispatch
@kernel()
def _record_round(state: ObservationState, seats: np.ndarray, feedback: FeedbackBatch) -> None:
    """Update the shares, prices and sample counts in `state` with the last round's outcome."""
    for market in range(len(seats)):
        for i, seat in enumerate(seats[market]):
            state.recent_shares[market, i] += _SHARE_SMOOTHING * (seat.won - state.recent_shares[market, i])
            state.last_prices[market, i] = seat.price
        for position in range(feedback.recipient_counts[market]):
            state.sample_counts[market, feedback.recipients[market, position]] += 1


@cache_dispatch
@kernel()
def _add_recipients(feedback: FeedbackBatch, mask: np.ndarray, sample_counts: np.ndarray) -> None:
    """Append the seats in `mask`, none of which is a recipient yet, to the recipients of `feedback`."""
    for market in range(len(mask)):
        for seat in range(mask.shape[1]):
            if mask[market, seat]:
                feedback.recipients[market, feedback.recipient_counts[market]] = seat
                feedback.recipient_counts[market] += 1
                sample_counts[market, seat] += 1
