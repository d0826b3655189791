"""The prediction market for `task="generation"`, in which targets and outputs are any objects.

The kernels hold only numbers. In place of a target they get the index of the row that has it, and in place
of the outputs they get zeros, which they do not score because `quality` is custom.
"""

import numpy as np

from compete_env.data import Dataset
from compete_env.market.prediction.market import PredictionMarket
from compete_env.market.rules import PredictionRules

_MAX_ROWS = 2**24  # the range in which float32 holds every row index


class GenerationMarket(PredictionMarket):
    """A `PredictionMarket` whose actions and feedback targets are arrays of objects."""

    def __init__(self, data: Dataset, rules: PredictionRules, n_agents: int) -> None:
        if len(data.targets) > _MAX_ROWS:
            raise ValueError(f"task='generation' takes at most {_MAX_ROWS:,} rows, got {len(data.targets):,}")
        super().__init__(data, rules, n_agents)

    def create_actions(self) -> np.ndarray:
        return np.full((len(self.keys), self.n_agents, 1), None, object)

    def check_actions(self, actions: np.ndarray, n_actions: int) -> None:
        """Accept any objects."""

    def step_round(self, actions: np.ndarray) -> None:
        super().step_round(actions)
        self.round_feedback = [
            feedback._replace(targets=self.decode_targets(feedback.targets))
            for feedback in self.round_feedback
        ]

    def get_seed_samples(self, seat: int, market_index: int | slice) -> tuple[np.ndarray, np.ndarray]:
        rows, targets = super().get_seed_samples(seat, market_index)
        return rows, self.decode_targets(targets)

    def decode_targets(self, targets: np.ndarray) -> np.ndarray:
        return targets if targets.dtype == object else self.data.targets[targets.astype(np.int64)]

    def _encode_targets(self) -> np.ndarray:
        return np.arange(len(self.data.targets), dtype=np.float32)

    def _encode_actions(self, actions: np.ndarray) -> np.ndarray:
        return np.zeros(actions.shape)
