"""The rules as NumPy records for the kernels, generated from the rules' declarations.

- A number or a flag becomes a field such as `rules.delay`. None, or a value that is no plain number, is NaN
  in a float field and -1 in an integer field.
- A rule that accepts `PerAgent` becomes a field of each seat's record, such as `seat.budget`. None is 0
  there, and a field such as `rules.price_is_set` tells the two apart. A `PerOutput` starts at 0.
- A rule with options becomes flags such as `rules.feedback_is_iid`, `rules.choice_is_ucb` and
  `rules.choice_is_custom`. The parameters of an option that is a class follow as `rules.choice_window`.
"""

import re
from dataclasses import fields
from functools import cache
from types import NoneType
from typing import Any, get_args

import numpy as np

from compete_env.market.values import PerAgent, PerOutput, get_seat_values


def is_custom(value: Any) -> bool:
    """Return whether a rule's `value` is the user's own code."""
    if isinstance(value, PerAgent):
        return any(map(is_custom, value.values))
    return (
        isinstance(value, PerOutput)
        or callable(value)
        or hasattr(value, "choose")
        or hasattr(value, "probabilities")
    )


def create_rules_record(rules: Any) -> np.ndarray:
    """Return an array of one record, with those of `rules` that all seats share."""
    dtype = _build_rules_dtype(rules.__class__)
    record = np.zeros(1, dtype)
    for rule in fields(rules):
        name, value = rule.name, getattr(rules, rule.name)
        if name in dtype.names:
            placeholder = np.nan if dtype[name].kind == "f" else -1
            record[name] = value if np.isscalar(value) else placeholder
        elif f"{name}_is_set" in dtype.names:
            record[f"{name}_is_set"] = value is not None
        elif rule.metadata["options"] and is_custom(value):
            record[f"{name}_is_custom"] = True
            continue
        for option in rule.metadata["options"]:
            if value == option or (type(option) is type and isinstance(value, option)):
                record[_format_flag_name(name, option)] = True
                for parameter in _get_parameter_types(option):
                    record[f"{name}_{parameter}"] = getattr(value, parameter)
    return record


@cache
def get_seat_fields(rules_class: Any) -> list[tuple[str, type]]:
    """Return the names and types of the rules that may differ by seat, for the dtype of a seat's record."""
    return [(rule.name, get_args(rule.type)[0]) for rule in fields(rules_class) if _is_per_seat(rule.type)]


def create_seat_records(rules: Any, dtype: np.dtype, n_agents: int) -> np.ndarray:
    """Return a record for each seat, with its values of the per-seat `rules` and zeros in other fields."""
    seats = np.zeros(n_agents, dtype)
    for name, _ in get_seat_fields(rules.__class__):
        values = get_seat_values(name, getattr(rules, name) or 0, n_agents)
        seats[name] = [0 if isinstance(value, PerOutput) else value for value in values]
    return seats


@cache
def _build_rules_dtype(rules_class: Any) -> Any:
    types: dict[str, Any] = {}
    for rule in fields(rules_class):
        first_type = (*get_args(rule.type), rule.type)[0]
        if first_type in (bool, int, float) and not _is_per_seat(rule.type):
            types[rule.name] = first_type
        if _is_per_seat(rule.type) and NoneType in get_args(rule.type):
            types[f"{rule.name}_is_set"] = bool
        for option in rule.metadata["options"]:
            types[_format_flag_name(rule.name, option)] = bool
            types[f"{rule.name}_is_custom"] = bool
            for parameter, parameter_type in _get_parameter_types(option).items():
                types[f"{rule.name}_{parameter}"] = parameter_type
    return np.dtype(list(types.items()), align=True)


def _is_per_seat(annotation: Any) -> bool:
    types = get_args(annotation)
    return PerAgent in types and types[0] in (int, float)


@cache
def _format_flag_name(rule_name: str, option: Any) -> str:
    snake_case = re.sub("(?<=[a-z])(?=[A-Z])", "_", getattr(option, "__name__", option)).lower()
    return f"{rule_name}_is_{snake_case}"


def _get_parameter_types(option: Any) -> dict[str, type]:
    """Return the parameters of `option` that are plain numbers, with their types."""
    annotations = getattr(option, "__annotations__", {})
    return {name: annotation for name, annotation in annotations.items() if annotation in (int, float)}
