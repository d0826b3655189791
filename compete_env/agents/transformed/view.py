"""A data set as the agents behind one transform see it. Its features are computed when they are needed."""

from typing import Any

import numpy as np

from compete_env.agents.base import is_unmodified_instance
from compete_env.agents.batch import NO_INDEX, BatchContext
from compete_env.agents.conversion import ConvertedAgent
from compete_env.agents.protocols import AgentError, format_seat_name
from compete_env.agents.transformed.agent import TransformedAgent
from compete_env.data import Dataset
from compete_env.data.feature_cache import get_feature_cache
from compete_env.data.transforms import Transform, TransformError, TransformState

LOOKAHEAD_ROUNDS = 512
_MAX_SAMPLE_ROWS = 1024


class RowLoader:
    """Fills the shared feature cache of `data`, and reports a failure with the seat and the row.

    Args:
        data: The data set with the inputs.
        transform: The transform.
        seat: The seat that errors name.
        context: The market, whose upcoming rows are loaded together with any row that is missing.
    """

    def __init__(
        self, data: Dataset, transform: Transform, seat: int, context: BatchContext | None = None
    ) -> None:
        self.data = data
        self._transform = transform
        self._seat = seat
        self._context = context
        self.cache = get_feature_cache(data._inputs, transform)

    def __getstate__(self) -> dict[str, Any]:
        if self._transform.has_changed(self.cache.state):  # A copy would get the new model's features.
            raise ValueError(
                f"{format_seat_name(self._seat)}'s transform uses a changed model, so the competition cannot "
                "be copied: fit the model once, before the market"
            )
        return vars(self) | {"cache": self.cache.layout}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.cache = get_feature_cache(self.data._inputs, self._transform)
        if self.cache.layout is None:
            self.cache.set_layout(*state["cache"])

    def load_rows(self, rows: Any) -> None:
        """Compute the features of `rows`, unless all are cached.

        Raises:
            AgentError: If the transform raises an exception.
            ValueError: If its result is invalid.
        """
        if self.cache.is_loaded.take(rows).all():
            return
        rows = np.concatenate([np.ravel(rows), self.list_upcoming_rows()])
        try:
            self.cache.load_rows(self.data.get_inputs, self._transform, rows)
        except TransformError as error:
            message = error.format_message(self._locate_row(error.args[1]))
            error_class = AgentError if error.__cause__ else ValueError
            raise error_class(f"{format_seat_name(self._seat)}'s {message}") from error.__cause__

    def list_upcoming_rows(self, round_count: int = LOOKAHEAD_ROUNDS) -> np.ndarray:
        """Return the users and the samples of the next `round_count` rounds, or all rows for many markets."""
        context = self._context
        if context is None:
            return np.empty(0, np.int64)
        if context.market_count > 1:
            return np.arange(len(self.data.targets))
        round_count = min(round_count, context.rounds - context.t)
        samples = context.get_upcoming_samples(round_count)
        return np.concatenate(
            [context.get_upcoming_users(0, round_count)[:round_count], samples[samples != NO_INDEX]]
        )

    def _locate_row(self, row: int) -> str:
        """Return the phrase for `row` in an error message, with the round in which it is a user."""
        location = f"for row ID {self.data.row_ids[row, None].item()!r}"
        if (context := self._context) is None or context.market_count > 1:
            return location
        offsets = np.flatnonzero(context.get_upcoming_users(0, LOOKAHEAD_ROUNDS) == row)
        if len(offsets):
            return f"{location}, the user of round {context.t + offsets[0]}"
        return f"{location}, a training sample at or after round {context.t}"


class TransformedView(Dataset):
    """The data set of `loader` with features for inputs. `features` is valid only in the loaded rows.

    At least one row must have been loaded.
    """

    def __init__(self, loader: RowLoader) -> None:
        vars(self).update(vars(loader.data))
        self._loader = loader
        self._set_features(loader.cache.inputs)

    def __reduce__(self) -> tuple[Any, ...]:
        return TransformedView, (self._loader,)

    @property
    def transform_state(self) -> TransformState | None:
        """The transform's state that the features have."""
        return self._loader.cache.state

    @property
    def _sample_rows(self) -> np.ndarray:
        rows = np.flatnonzero(self._loader.cache.is_loaded)
        return rows[:: len(rows) // _MAX_SAMPLE_ROWS + 1]

    def get_inputs(self, indices: Any) -> Any:
        self._loader.load_rows(indices)
        return self._loader.cache.take(indices)


def find_transformed_agent(agent: Any) -> TransformedAgent | None:
    """Return the `TransformedAgent` that gets the inputs of `agent` unchanged, or None if there is none."""
    if type(agent) is ConvertedAgent and not agent.conversion.converts_inputs:
        agent = agent.agent
    return agent if is_unmodified_instance(agent, TransformedAgent) else None


def start_inner_agent(seat: int, agent: Any, view: TransformedView) -> Any:
    """Return what `agent`, which has a `TransformedAgent`, does with the features in `view`."""
    transformed = find_transformed_agent(agent)
    assert transformed
    transformed._accept_features(view.transform_state, seat)
    transformed._start_agent(view.n_features, view.has_raw_inputs, seat, view)
    return transformed.agent if agent is transformed else ConvertedAgent(transformed.agent, agent.conversion)


def bypass_transforms(seat: int, agent: Any, data: Dataset, rows: np.ndarray) -> tuple[Any, Dataset]:
    """Return an agent and a data set that do for `rows` what `agent` and `data` do, with cached features."""
    while len(rows) and (transformed := find_transformed_agent(agent)):
        loader = RowLoader(data, transformed._transform, seat)
        loader.load_rows(rows)
        data = TransformedView(loader)
        agent = start_inner_agent(seat, agent, data)
    return agent, data


def bypass_for_training(seat: int, agent: Any, data: Dataset, rows: np.ndarray) -> tuple[Any, Dataset]:
    """Return `bypass_transforms(...)` for a caller that trains the result, and mark `agent` as trained."""
    if len(rows) and (transformed := find_transformed_agent(agent)):
        transformed._is_trained = True
    return bypass_transforms(seat, agent, data, rows)
