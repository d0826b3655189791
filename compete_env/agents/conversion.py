"""Use of a trained agent on data with another encoding than that of its training."""

from dataclasses import replace
from typing import Any

import numpy as np

from compete_env.agents.base import BuiltInAgent
from compete_env.agents.protocols import can_unlearn, describe_seat, has_pure_predict
from compete_env.agents.provenance import TrainingRecord, get_training_record
from compete_env.data import Dataset, Task
from compete_env.data.encoding import Conversion, Encoding, find_conversion


class ConvertedAgent:
    """A predictor that converts a data set's rows for `agent`, and converts its predictions back.

    Attributes:
        agent: The trained agent, which continues to learn in its own encoding.
        conversion: The map from the data set's encoding to the agent's.
    """

    is_adapter = True

    def __init__(self, agent: Any, conversion: Conversion) -> None:
        self.agent = agent
        self.conversion = conversion
        self.pure_predict = has_pure_predict(agent, for_probabilities=True)

    @property
    def model(self) -> Any:
        """`agent`, or the model that it adapts."""
        return self.agent.model if getattr(self.agent, "is_adapter", False) else self.agent

    def learn(self, X: Any, y: np.ndarray) -> None:
        """Pass the converted rows `X` and targets `y` to the agent."""
        self.agent.learn(self.conversion.convert_inputs(X), self.conversion.convert_targets(y))

    def predict(self, X: Any) -> np.ndarray:
        """Return the agent's predictions for the rows `X`, in the data set's encoding."""
        predictions = np.asarray(self.agent.predict(self.conversion.convert_inputs(X)), np.float64)
        return self.conversion.restore_predictions(predictions)

    @property
    def unlearn(self) -> Any:
        """The function that passes converted samples to the agent's `unlearn`, if it has that method."""
        if not can_unlearn(self.agent):
            raise AttributeError(f"{type(self.model).__name__} has no unlearn")
        unlearn, conversion = self.agent.unlearn, self.conversion
        return lambda X, y: unlearn(conversion.convert_inputs(X), conversion.convert_targets(y))

    @property
    def predict_proba(self) -> Any:
        """The function from `X` to the probabilities of the data set's labels, if the agent has one."""
        predict_proba, conversion = self.agent.predict_proba, self.conversion
        return lambda X: conversion.restore_probabilities(
            np.asarray(predict_proba(conversion.convert_inputs(X)))
        )


def unwrap_agent(agent: Any, record: TrainingRecord) -> tuple[Any, TrainingRecord]:
    """Return the agent inside a `ConvertedAgent` and `record` in its encoding, or else both unchanged.

    A second conversion on top of the first would lose the features that the intermediate data set lacks.
    """
    if isinstance(agent, ConvertedAgent) and (inner_record := get_training_record(agent.agent)):
        return agent.agent, replace(record, encoding=inner_record.encoding)
    return agent, record


def find_agent_conversion(
    seat: int, agent: Any, data: Encoding, trained: Encoding, *, must_learn: bool = True
) -> Conversion | None:
    """Call `find_conversion(data, trained)`, and name `seat` and its `agent` in an error."""
    try:
        return find_conversion(data, trained, must_learn=must_learn)
    except ValueError as error:
        raise ValueError(f"{describe_seat(seat, agent)} does not support this data set: {error}") from None


def convert_task(task: Task, trained: Encoding) -> Task:
    """Return `task` as it appears to an agent that was trained in the encoding `trained`."""
    if trained.input_form is None:  # It was trained behind a transform, so its inputs are not converted.
        return task
    input_shape = task.input_shape
    if input_shape is not None and len(input_shape) == 1:  # A frame may have more columns than it needs.
        input_shape = (trained.n_features,)
    return replace(task, n_features=trained.n_features, input_shape=input_shape)


def check_input_units(seat: int, model: Any, data: Dataset) -> None:
    """Raise ValueError if `model`, which has no record, was fitted to columns that `data` has scaled."""
    if data.units is None or isinstance(model, BuiltInAgent):
        return
    is_scaled = (data.units[0] != 0) | (data.units[1] != 1)
    scaled_names = {name for name, scaled in zip(data.feature_names, is_scaled) if scaled}
    if names := scaled_names.intersection(getattr(model, "feature_names_in_", ())):
        raise ValueError(
            f"{describe_seat(seat, model)} was fitted to a frame with the column {min(names)!r}, which "
            f"load() has scaled in {data.name}: fit it to the arrays data.X and data.y, or keep the table's "
            "units with Dataset(frame, y)"
        )
