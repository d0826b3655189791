"""Classifiers that report their confidence and entropy with each prediction."""

from typing import Any

import numpy as np

from compete_env._core.jit import cache_dispatch, kernel
from compete_env.agents.batch import Query
from compete_env.agents.calls import format_context
from compete_env.agents.knn.agent import KNN
from compete_env.agents.protocols import make_agent_error
from compete_env.agents.python_batch import PredictorBatch

_SCORE_COUNT = 2  # confidence and entropy


class UncertaintyBatch(PredictorBatch):
    """Fills `context.uncertainty.class_scores`.

    The two scores are appended to each output, so that they are cached in the same way.
    """

    def reset(self) -> None:
        super().reset()
        context = self.context
        self._extended_outputs = np.zeros((context.market_count, context.seat_count, self.get_output_width()))
        self._seat_indices = np.array(self.seats)

    def predict(self, query: Query, out: np.ndarray) -> None:
        super().predict(query, self._extended_outputs)
        assert self.context.uncertainty
        _split_outputs(self._extended_outputs, self._seat_indices, out, self.context.uncertainty.class_scores)

    @property
    def uses_probabilities(self) -> bool:
        return True

    def get_output_width(self) -> int:
        return self.context.output_width + _SCORE_COUNT

    def call_agent(self, seat: int, agent: Any, rows: np.ndarray) -> np.ndarray:
        outputs = np.full((len(rows), self._width), np.nan)
        outputs[:, :-_SCORE_COUNT] = super().call_agent(seat, agent, rows)
        if _has_informative_probabilities(agent):
            try:
                probabilities = np.array(
                    agent.predict_proba(self._data.get_inputs(rows)), np.float64, order="C"
                )
                probabilities = probabilities.reshape(len(rows), -1)
            except Exception as error:
                context = f"in predict_proba {format_context(self._create_context(rows))}"
                raise make_agent_error(seat, agent, context, error) from error
            _compute_scores(probabilities, self.context.data.n_classes, outputs)
        return outputs


def _has_informative_probabilities(agent: Any) -> bool:
    """Return whether to use `agent.predict_proba`. A KNN's distances say more than its few votes."""
    method = getattr(agent, "predict_proba", None)
    return method is not None and getattr(method, "__func__", None) is not KNN.predict_proba


@kernel(inline=True)
def compute_entropy_term(probability: float) -> float:
    """Return one class's contribution to the entropy, in nats."""
    return -probability * np.log(probability) if 0 < probability < 1 else 0.0


@cache_dispatch
@kernel()
def _compute_scores(probabilities: np.ndarray, n_classes: int, outputs: np.ndarray) -> None:
    """Write each row's highest probability and normalized entropy to the last two columns of `outputs`."""
    for row in range(len(probabilities)):
        confidence = entropy = 0.0
        for probability in probabilities[row]:
            confidence = max(confidence, probability)
            entropy += compute_entropy_term(probability)
        outputs[row, -2] = min(confidence, 1.0)
        outputs[row, -1] = min(entropy / np.log(n_classes), 1.0)


@cache_dispatch
@kernel()
def _split_outputs(extended: np.ndarray, seats: np.ndarray, out: np.ndarray, scores: np.ndarray) -> None:
    """Copy the leading columns of `extended` to `out` and its last two to `scores`, for `seats` only."""
    for market in range(len(extended)):
        for seat in seats:
            values = extended[market, seat]
            for column in range(out.shape[2]):
                out[market, seat, column] = values[column]
            scores[market, seat, 0] = values[-2]
            scores[market, seat, 1] = values[-1]
