"""Agents that enter a prediction market with learned state: their encoding, and the rows they know."""

from __future__ import annotations

from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np

from compete_env.agents.adapters.sklearn import SklearnAgent
from compete_env.agents.adapters.sklearn_fitting import is_frozen
from compete_env.agents.conversion import (
    ConvertedAgent,
    check_input_units,
    convert_task,
    find_agent_conversion,
    unwrap_agent,
)
from compete_env.agents.factory import Trained, create_agent, instantiate_template, is_built_in, is_factory
from compete_env.agents.protocols import describe_seat, is_learner
from compete_env.agents.provenance import (
    TrainingRecord,
    describe_person_matching,
    get_training_record,
    set_training_record,
)
from compete_env.agents.transformed.agent import TransformedAgent
from compete_env.data.encoding import Encoding, find_conversion
from compete_env.market.values import OneOf

if TYPE_CHECKING:
    from compete_env.market.prediction.market import PredictionMarket


def create_predictor(
    market: PredictionMarket, template: Any, seat: int, market_index: int, rng: np.random.Generator
) -> Any:
    """Create the agent of `seat`, converted to the market's encoding if it was trained in another.

    Raises:
        ValueError: If the encodings are incompatible, or the agent was trained on the market's users.
    """
    data, task = market.data, market.create_task(seat, market.rounds)
    if market.membership.events:  # A rebuilt or replaced agent gets the task of the seat's first agent.
        task = replace(task, n_agents=market.membership.count_seats_at_entry(seat))
    model = _get_stateful_model(template)
    record = get_training_record(model)
    if record is None:
        check_input_units(seat, model, data)
        agent = create_agent(template, seat, task, rng, data)
        # Only the agent that a factory returns shows whether the seat keeps learned state.
        model = _get_stateful_model(agent) if is_factory(template) else None
        record = get_training_record(model)
        if record is None:
            if get_training_record(agent):  # `reset` has discarded what the template had learned.
                set_training_record(agent, None)
            return agent
    if isinstance(model, ConvertedAgent):
        model, record = unwrap_agent(model, record)
        template = Trained(model)
    encoding = Encoding.from_dataset(data, market.get_label_names(market_index))
    conversion = find_agent_conversion(seat, model, encoding, record.encoding)
    _check_users_are_new(market, seat, model, record)
    if conversion is None:
        agent = create_agent(template, seat, task, rng, data)
    else:
        inner_agent = create_agent(template, seat, convert_task(task, record.encoding), rng)
        set_training_record(inner_agent, record)
        agent = ConvertedAgent(inner_agent, conversion)
    set_training_record(agent, TrainingRecord(encoding, record.rows))
    return agent


def prepare_template(market: PredictionMarket, template: Any) -> Any:
    """Return `template`, with a factory in place of each built-in agent that may need conversion.

    Compiled batches hold built-in agents directly, and a factory's agents go through their methods.
    """
    if isinstance(template, OneOf):
        return OneOf([prepare_template(market, member) for member in template.members], template.weights)
    has_batch = isinstance(template, Trained) and (
        is_built_in(template.agent) or isinstance(template.agent, TransformedAgent)
    )
    if not has_batch:
        return template
    if (record := get_training_record(template.agent)) is None:
        return template
    with suppress(ValueError):  # `create_predictor` raises it again, with the seat's name.
        conversion = find_conversion(Encoding.from_dataset(market.data), record.encoding, must_learn=True)
        if conversion is None and not market.rules.permute_labels:
            return template
    return Trained(partial(getattr, template, "agent"))


def _get_stateful_model(template: Any) -> Any:
    """Return the object in `template` whose learned state a seat keeps, or None if the seat starts anew."""
    if is_built_in(template):
        return None
    if isinstance(template, TransformedAgent):
        return None if _get_stateful_model(template._template) is None else template
    is_trained = isinstance(template, Trained)
    model = template.agent if is_trained else template
    if is_trained and is_factory(model):
        model = instantiate_template(model)
    if isinstance(model, SklearnAgent) and not model._has_learned():
        model = model._template
    return (
        model
        if is_trained or is_frozen(model) or (is_learner(model) and not hasattr(model, "reset"))
        else None
    )


def _check_users_are_new(market: PredictionMarket, seat: int, model: Any, record: TrainingRecord) -> None:
    """Raise ValueError if `record` has a row that can be a user of `market`, unless users may return."""
    if market.rules.replace:
        return
    used_count = np.count_nonzero(record.find_used_rows(market.data)[market.list_possible_users()])
    if used_count:
        raise ValueError(
            f"{describe_seat(seat, model)} was trained in a run that used {used_count:,} of the users of "
            f"{market.data.name}, so it would be scored on rows that it has learned: train it and compete on "
            "separate parts, as in past, present = data.split_rows(0.5), or pass replace=True to let users "
            f"come again{describe_person_matching(market.data)}"
        )
