"""The interface between the engine and the agents of a market.

The engine passes row indices. A batch reads the rows' values from the data set, and never sees the market.
"""

from typing import Any, ClassVar, NamedTuple, Protocol

import numpy as np

from compete_env._core.jit import Kernel, cache_dispatch, kernel

NO_INDEX = -1  # in place of a seat index or a row index


class Query(NamedTuple):
    """The next user of each market.

    Attributes:
        row_indices: By market, the user's row of the data set or of the preference matrix.
        seat_indices: By market, the seat that the user selected, if users select before they see any output.
            Only that seat is asked, or none for NO_INDEX. The array is empty if all seats are asked.
    """

    row_indices: np.ndarray
    seat_indices: np.ndarray


class FeedbackBatch(NamedTuple):
    """At most one training sample for each market, addressed to any set of seats.

    Attributes:
        row_indices: By market, the sample's row.
        targets: By market, the target to learn, which noise or a label permutation may have changed. For a
            recommender it is the pair (item, click).
        recipient_counts: By market, the number of seats that receive the sample. With 0 there is no sample.
        recipients: By market, the indices of these seats, followed by unused entries.
    """

    row_indices: np.ndarray
    targets: np.ndarray
    recipient_counts: np.ndarray
    recipients: np.ndarray


def allocate_feedback(targets: np.ndarray, seat_count: int) -> FeedbackBatch:
    """Return feedback without recipients, which uses `targets` as its array of targets by market."""
    market_count = len(targets)
    return FeedbackBatch(
        row_indices=np.zeros(market_count, np.int64),
        targets=targets,
        recipient_counts=np.zeros(market_count, np.int64),
        recipients=np.zeros((market_count, seat_count), np.int32),
    )


@kernel(inline=True)
def is_recipient(feedback: FeedbackBatch, market_index: int, seat: int) -> bool:
    """Return whether `seat` receives the sample of one market."""
    for position in range(feedback.recipient_counts[market_index]):
        if feedback.recipients[market_index, position] == seat:
            return True
    return False


class Uncertainty(NamedTuple):
    """Arrays in which batches report how uncertain each seat is about the next user.

    Attributes:
        is_measured: By seat, whether its entries are required.
        nearest_squared_distances: By market and seat, the squared distance from the user to the seat's
            nearest sample with the predicted target, and to its nearest sample with another target.
        class_scores: By market and seat, the highest class probability and the normalized entropy, or NaN
            for an agent without probabilities.
    """

    is_measured: np.ndarray
    nearest_squared_distances: np.ndarray
    class_scores: np.ndarray


class BatchContext(Protocol):
    """What a batch may know about the markets in which it holds seats.

    Attributes:
        uncertainty: Where to report uncertainty, or None if it is not required.
    """

    uncertainty: Uncertainty | None

    @property
    def data(self) -> Any:
        """The `Dataset` or `Preferences`."""

    @property
    def market_count(self) -> int:
        """The number of markets."""

    @property
    def seat_count(self) -> int:
        """The number of seats in each market, including those of other batches."""

    @property
    def output_width(self) -> int:
        """The number of values in one output: the number of classes under a proper score, otherwise 1."""

    @property
    def asks_all_seats(self) -> bool:
        """Whether every seat gives an output in every round, so that `Query.seat_indices` is empty."""

    @property
    def t(self) -> int:
        """The number of completed rounds. It is negative while recommenders serve their free users."""

    @property
    def rounds(self) -> int:
        """The number of rounds in the episode."""

    @property
    def reserved_rounds(self) -> int:
        """The number of rounds to allocate memory for. An environment's episode is reserved in parts."""

    @property
    def holdable_row_count(self) -> int:
        """The number of leading rows of the data set that can become training samples."""

    def get_templates(self, seat: int) -> tuple[Any, ...]:
        """Return the templates that can take `seat`, without `Trained`. A `OneOf` has several."""

    def get_template_indices(self, seat: int) -> np.ndarray:
        """Return, by market, the index in `get_templates(seat)` of this episode's template."""

    def is_trained(self, seat: int, market_index: int | None = None) -> bool:
        """Return whether the agent in `seat` is `Trained` in this market, or with None in any episode."""

    def get_trained_markets(self, seat: int) -> np.ndarray:
        """Return, by market, whether the agent in `seat` is `Trained` in this episode."""

    def create_agent(self, seat: int, market_index: int) -> Any:
        """Return the agent for `seat` in one market, before it has learned its seed set."""

    def create_generators(self, seat: int, market_indices: np.ndarray) -> list[np.random.Generator]:
        """Return the generators with which `create_agent` would reset the agents of these markets."""

    def get_seed_set(self, seat: int, market_index: int | slice) -> tuple[np.ndarray, np.ndarray]:
        """Return the row indices and the targets of the seed set of `seat`."""

    def count_max_recipients(self, seats: list[int]) -> int:
        """Return the largest number of `seats` that the rules send one sample to."""

    def get_upcoming_users(self, market_index: int, count: int) -> np.ndarray:
        """Return the row indices of the next `count` users, or of fewer near the end, but at least one."""

    def get_upcoming_samples(self, count: int) -> np.ndarray:
        """Return the row indices that market 0 expects to deliver in the next `count` rounds.

        This is a hint, which may contain NO_INDEX. A batch must also accept feedback with any other row.
        """


class LearnerBatch:
    """The agents of some seats, in every market.

    Each round is one `predict`, and then any number of `update` calls.

    Args:
        context: The markets.
        seats: The indices of the seats that this batch holds.
    """

    def __init__(self, context: BatchContext, seats: list[int]) -> None:
        self.context = context
        self.seats = seats

    def reset(self) -> None:
        """Create the agents at the current round, and give a seed set to each that is not `Trained`."""
        raise NotImplementedError

    def predict(self, query: Query, out: np.ndarray) -> None:
        """Write these seats' outputs for `query` to `out`, a C-contiguous (markets, seats, width) array."""
        raise NotImplementedError

    def update(self, feedback: FeedbackBatch) -> None:
        """Train the recipients that this batch holds. The agent objects may lag until `export_agents`."""
        raise NotImplementedError

    def export_agents(self, market_index: int) -> dict[int, Any]:
        """Return one market's agents by seat, trained on all feedback so far. Later rounds are unaffected."""
        raise NotImplementedError

    def export_agent(self, seat: int) -> Any:
        """Return the agent in `seat` of a single market, as `export_agents` would."""
        return self.export_agents(0)[seat]

    def replace_agent(self, seat: int, agent: Any, row_indices: np.ndarray) -> bool:
        """Put `agent` in `seat` of a single market, or return False if that needs a new batch.

        Args:
            seat: The seat index.
            agent: A trained agent.
            row_indices: The rows of its latest samples. A `Trained` agent has earlier ones too.
        """
        return False

    def _index_seats(self) -> np.ndarray:
        """Return, for every seat of the market, its index in `self.seats` or NO_INDEX."""
        agent_indices = np.full(self.context.seat_count, NO_INDEX)
        agent_indices[self.seats] = range(len(self.seats))
        return agent_indices


class CompiledBatch(LearnerBatch):
    """A batch whose `predict` and `update` are kernels, so that the engine's compiled loop can call them.

    Attributes:
        predict_kernel: `(state, t, query, out) -> bool`. It returns False if an output may be invalid.
        update_kernel: `(state, feedback) -> bool`. It returns False if `finish_update` must be called.
        state: The named tuple that the kernels read and write.
        requests_rows: Whether it reads only rows that it got from its context or in `finish_update`.
    """

    predict_kernel: ClassVar[Kernel]
    update_kernel: ClassVar[Kernel]
    _call_predict: ClassVar[Kernel]
    _call_update: ClassVar[Kernel]
    state: Any
    requests_rows: ClassVar[bool] = False

    def __init_subclass__(
        cls, predict_kernel: Kernel | None = None, update_kernel: Kernel | None = None
    ) -> None:
        if predict_kernel is None or update_kernel is None:  # A wrapper has the kernels of its inner batch.
            return
        cls.predict_kernel = staticmethod(predict_kernel)
        cls.update_kernel = staticmethod(update_kernel)
        cls._call_predict = staticmethod(cache_dispatch(predict_kernel))
        cls._call_update = staticmethod(cache_dispatch(update_kernel))

    def prepare_rounds(self, start: int, stop: int) -> int:
        """Prepare `state` for rounds from `start` on, and return the round up to which it is valid.

        The result is at most `stop`, and small enough for the compiled loop to return in time for Ctrl-C.
        """
        raise NotImplementedError

    def finish_update(self, feedback: FeedbackBatch) -> None:
        """Do the part of an update that `update_kernel` could not do, such as growing an array."""
        raise NotImplementedError

    def predict(self, query: Query, out: np.ndarray) -> None:
        t = self.context.t
        self.prepare_rounds(t, t + 1)
        self._call_predict(self.state, t, query, out)

    def update(self, feedback: FeedbackBatch) -> None:
        if not self._call_update(self.state, feedback):
            self.finish_update(feedback)
