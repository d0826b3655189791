"""Short, deterministic text labels of agents and rule values, for tables and plots."""

import dataclasses
import functools
import re
from collections import defaultdict
from collections.abc import Iterable
from typing import Any, NamedTuple

import numpy as np

from compete_env.agents.factory import Trained, is_factory
from compete_env.agents.protocols import get_agent_name

Label = bool | int | float | str
_MAX_SEAT_LABEL_LENGTH = 56


def format_label(value: Any) -> Label:
    """Return `value` as a Python scalar if it is one, and otherwise as text with no memory addresses."""
    if isinstance(value, np.generic):
        value = value.item()
    return value if isinstance(value, Label) else _format_value(value)


class AgentDescription(NamedTuple):
    """The text from which a seat's label is derived. Seats with equal descriptions get the same label.

    Attributes:
        class_name: The class name of the agent, or of its model if it is an adapter.
        summary: The class name with the parameters that have a short representation.
        attributes: All public attributes, which distinguish agents that have the same `summary`.
    """

    class_name: str
    summary: str
    attributes: str


def describe_agents(templates: Iterable[Any], agents: Iterable[Any]) -> list[AgentDescription]:
    """Return a description of each seat.

    Args:
        templates: The template of each seat.
        agents: The new agent created from each template, which is described in place of a factory.
    """
    cache: dict[tuple[str, int], AgentDescription] = {}
    descriptions = []
    for template, agent in zip(templates, agents):
        class_name = get_agent_name(agent) + getattr(agent, "_label_suffix", "")
        cache_key = (class_name, id(template))
        if cache_key not in cache:
            source = agent if is_factory(template) else template
            cache[cache_key] = AgentDescription(
                class_name=class_name,
                summary=_format_value(source),
                attributes=_format_value([get_public_attributes(source), getattr(agent, "_identity_key", 0)]),
            )
        descriptions.append(cache[cache_key])
    return descriptions


def format_seat_labels(names: Iterable[str], descriptions: list[AgentDescription]) -> dict[str, str]:
    """Return a label for each seat, which distinguishes agents that differ.

    A label is the class name, with the parameters if agents of that class differ. If the parameters are
    too long or do not show the difference, the agents are numbered.

    Args:
        names: The seat names, which are the keys of the result.
        descriptions: The result of `describe_agents`, in the same order.
    """
    variants_by_class: defaultdict[str, list[AgentDescription]] = defaultdict(list)
    for description in dict.fromkeys(descriptions):
        variants_by_class[description.class_name].append(description)
    labels: dict[AgentDescription, str] = {}
    for class_name, variants in variants_by_class.items():
        texts = [variant.summary for variant in variants]
        if len(variants) == 1 or max(map(len, texts)) > _MAX_SEAT_LABEL_LENGTH:
            texts = [class_name] * len(variants)
        labels.update(zip(variants, deduplicate_names(texts)))
    return {name: labels[description] for name, description in zip(names, descriptions)}


def deduplicate_names(names: list[str]) -> list[str]:
    """Return `names` with the suffixes " #1", " #2" and so on added to each name that is repeated."""
    return [
        f"{name} #{names[: index + 1].count(name)}" if names.count(name) > 1 else name
        for index, name in enumerate(names)
    ]


def get_public_attributes(value: Any) -> dict[str, Any]:
    """Return the instance attributes of `value` whose names do not start with an underscore."""
    return _filter_public(getattr(value, "__dict__", {}))


def _filter_public(attributes: dict[str, Any]) -> dict[str, Any]:
    """Return the items of `attributes` whose names do not start with an underscore."""
    return {name: value for name, value in attributes.items() if not name.startswith("_")}


def get_changed_fields(value: Any) -> dict[str, Any]:
    """Return the `__init__` fields of the dataclass instance `value`, except scalars at their defaults."""
    changed_fields = {}
    for field in dataclasses.fields(value):
        if field.init:
            field_value = getattr(value, field.name)
            is_default = isinstance(field_value, Label | None) and field_value == field.default
            if not is_default:
                changed_fields[field.name] = field_value
    return changed_fields


def _format_value(value: Any) -> str:
    """Return a one-line representation of `value` that is the same in every process."""
    value_type = type(value)
    if isinstance(value, Trained):
        return f"Trained({_format_value(value.agent)})"
    if isinstance(value, set | frozenset) and value:
        # The iteration order of a set differs between processes.
        return "{" + ", ".join(sorted(map(_format_value, value))) + "}"
    if value_type in (list, tuple, dict) and _has_nested_set(value):
        return _format_container(value)
    if isinstance(value, functools.partial):
        return _format_call(_format_value(value.func), value.keywords, value.args)
    if callable(value) and hasattr(value, "__name__"):
        return value.__name__
    if dataclasses.is_dataclass(value) and hasattr(value, "learn"):
        return _format_call(value_type.__name__, _filter_printable(get_changed_fields(value)))
    if value_type.__repr__ is object.__repr__:
        return _format_call(value_type.__name__, _filter_printable(getattr(value, "__dict__", {})))
    try:
        text = repr(value)
    except Exception:  # A label must not abort a run. The repr of River's untrained bandit policies raises.
        if value_type in (list, tuple, dict):
            return _format_container(value)
        return _format_call(value_type.__name__, get_public_attributes(value))
    text_without_addresses = re.sub(r" at 0x[0-9a-fA-F]+", "", text)
    return " ".join(text_without_addresses.split())


def _format_container(value: Any) -> str:
    """Return the list, tuple or dict `value` as text, with `_format_value` applied to each item."""
    if type(value) is dict:
        items = [f"{_format_value(key)}: {_format_value(item)}" for key, item in value.items()]
    else:
        items = [_format_value(item) for item in value]
    brackets = repr(type(value)())
    return brackets[0] + ", ".join(items) + brackets[1]


def _has_nested_set(value: Any) -> bool:
    """Return whether `value` is a set, or a list, tuple or dict that contains one at any depth."""
    if type(value) in (list, tuple, dict):
        return any(map(_has_nested_set, value.values() if isinstance(value, dict) else value))
    return isinstance(value, set | frozenset)


def _filter_printable(parameters: dict[str, Any]) -> dict[str, Any]:
    """Return the public `parameters` with a short text: scalars, functions and scikit-learn estimators."""
    return {
        name: value
        for name, value in _filter_public(parameters).items()
        if isinstance(value, Label) or hasattr(value, "__name__") or hasattr(value, "get_params")
    }


def _format_call(name: str, keywords: dict[str, Any], args: tuple[Any, ...] = ()) -> str:
    """Return the text of a call of `name` with `args` and `keywords`, or only `name` if both are empty."""
    arguments = [_format_value(value) for value in args]
    arguments += [f"{keyword}={_format_value(value)}" for keyword, value in keywords.items()]
    return f"{name}({', '.join(arguments)})" if arguments else name
