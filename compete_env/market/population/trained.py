"""Firms that start with learned state, and the record of the training that `evolve` gives its firms."""

from typing import Any, NamedTuple

import numpy as np

from compete_env.agents.adapters.sklearn_fitting import has_estimator_tags, is_frozen
from compete_env.agents.conversion import (
    ConvertedAgent,
    check_input_units,
    convert_task,
    find_agent_conversion,
)
from compete_env.agents.factory import Trained, is_factory
from compete_env.agents.protocols import describe_seat
from compete_env.agents.provenance import TrainingRecord, get_training_record
from compete_env.agents.transformed.agent import TransformedAgent
from compete_env.agents.transformed.view import RowLoader, TransformedView
from compete_env.data import Dataset, Task
from compete_env.data.encoding import Conversion, Encoding
from compete_env.market.population.firm import Firm


class ConvertedFirm(ConvertedAgent):
    """A `Firm` whose model stays in the encoding of its earlier training."""

    def __init__(self, firm: Firm, conversion: Conversion) -> None:
        super().__init__(firm, conversion)
        self.is_prefitted = firm.is_prefitted
        self.is_estimator = firm.is_estimator

    def is_refit_needed(self, y: np.ndarray) -> bool:
        """Call `Firm.is_refit_needed` with the converted targets `y`."""
        return self.agent.is_refit_needed(self.conversion.convert_targets(y))

    def fit(self, X: np.ndarray, y: np.ndarray, weights: np.ndarray, context: str) -> None:
        """Call `Firm.fit` with the converted rows `X` and targets `y`."""
        conversion = self.conversion
        self.agent.fit(conversion.convert_inputs(X), conversion.convert_targets(y), weights, context)


class SeatedFirm(NamedTuple):
    """A firm in its seat.

    Attributes:
        data: The data set that has the inputs of `firm`.
        record: The record that the firm's model will have after its training.
        wrapper: The `TransformedAgent` that the firm's template was, or None.
    """

    firm: Firm | ConvertedFirm
    data: Dataset
    record: TrainingRecord
    wrapper: TransformedAgent | None

    def export_model(self) -> Any:
        """Return the firm's model, in a form that takes the inputs of the run's data set."""
        model = self.firm.model
        if self.wrapper is None:
            return model
        assert isinstance(self.data, TransformedView)
        return self.wrapper._wrap_trained(model, self.data.has_raw_inputs, self.data.transform_state)


def create_firm(template: Any, seat: int, task: Task, rng: np.random.Generator, data: Dataset) -> SeatedFirm:
    """Create the firm of `seat` from `template`, for a run on `data`.

    A firm may know the training rows, since every period refits it on them.

    Raises:
        ValueError: If the model was trained in an incompatible encoding, or on held-out rows of `data`.
    """
    is_trained = isinstance(template, Trained)
    model = template.agent if is_trained else template
    model = model() if is_factory(model) else model
    record, wrapper, firm_data = get_training_record(model), None, data
    if isinstance(model, TransformedAgent):
        wrapper, model = model, model.agent
        model = model() if is_factory(model) else model
        loader = RowLoader(data, wrapper._transform, seat)
        loader.load_rows(np.arange(len(data.targets)))
        firm_data = TransformedView(loader)
    template = Trained(model) if is_trained else model
    starts_anew = has_estimator_tags(model) or hasattr(model, "reset")
    keeps_state = is_trained or not task.seed_size or is_frozen(model) or not starts_anew
    encoding = Encoding.from_dataset(data)
    rows = data._identity.take(np.arange(0 if is_frozen(model) else data.n_train))
    firm_task = firm_data.create_task(task.rounds, task.n_agents, task.seed_size)
    if record is None or not keeps_state:
        if keeps_state:
            check_input_units(seat, model, firm_data)
        firm = Firm(template, seat, firm_task, rng, firm_data.feature_names)
        return SeatedFirm(firm, firm_data, TrainingRecord(encoding, (rows,)), wrapper)

    trained = record.encoding
    conversion = find_agent_conversion(seat, model, encoding, trained)
    if used_count := np.count_nonzero(record.find_used_rows(data)[data.n_train :]):
        raise ValueError(
            f"{describe_seat(seat, model)} was trained on {used_count:,} of the held-out rows of "
            f"{data.name}: train it on a part of this data set from split_rows()"
        )
    if wrapper is None:
        feature_names = data.feature_names if trained.input_form is None else trained.feature_names
        firm = Firm(template, seat, convert_task(task, trained), rng, feature_names)
    elif conversion and conversion.converts_inputs:
        raise ValueError(
            f"{describe_seat(seat, model)} was trained on inputs with other columns or units than those of "
            f"{data.name}: train it on a part of this data set from split_rows()"
        )
    else:
        wrapper._accept_features(loader.cache.state, seat)
        firm = Firm(template, seat, firm_task, rng, firm_data.feature_names)
    record = TrainingRecord(trained, (*record.rows, rows))
    return SeatedFirm(ConvertedFirm(firm, conversion) if conversion else firm, firm_data, record, wrapper)
