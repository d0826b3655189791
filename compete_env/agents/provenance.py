"""The record of the data on which an agent was trained, and its storage on the agent."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np

from compete_env.data import Dataset
from compete_env.data.encoding import Encoding
from compete_env.data.identity import RowIdentity

_ATTRIBUTE = "_compete_env_training_record"
# By the rows of a run and then those of a data set. A vector checks an agent in each market and episode.
_USED_ROW_MASKS: WeakKeyDictionary[RowIdentity, WeakKeyDictionary[RowIdentity, np.ndarray]] = (
    WeakKeyDictionary()
)


@dataclass(frozen=True, eq=False, slots=True)
class TrainingRecord:
    """The data of an agent's training. It is immutable, so copies of the agent share it.

    Attributes:
        encoding: The encoding in which the agent takes inputs and gives predictions.
        rows: For each run that trained it, the rows that the run used. It may have learned only some.
    """

    encoding: Encoding
    rows: tuple[RowIdentity, ...]

    def find_used_rows(self, data: Dataset) -> np.ndarray:
        """Return a mask of the rows of `data` that the agent's training used."""
        return np.logical_or.reduce([_find_used_rows(rows, data._identity) for rows in self.rows])

    def __deepcopy__(self, memo: dict[int, Any]) -> TrainingRecord:
        return self


def _find_used_rows(used_rows: RowIdentity, identity: RowIdentity) -> np.ndarray:
    """Return `identity.find_shared_rows(used_rows)`, which is cached while both arguments exist."""
    masks = _USED_ROW_MASKS.setdefault(used_rows, WeakKeyDictionary())
    if identity not in masks:
        masks[identity] = identity.find_shared_rows(used_rows)
    return masks[identity]


def describe_person_matching(data: Dataset) -> str:
    """Return the end of an error about used rows of `data`, which is empty without a `split_by` column."""
    for origin in data._identity.origins:
        if origin.person_ids:
            return (
                f". Rows of two tables with equal values of {origin.person_ids.column_name!r} count as one "
                "person: if the tables' IDs are unrelated, rename that column in one of them"
            )
    return ""


def get_training_record(agent: Any) -> TrainingRecord | None:
    """Return the record of `agent`, or of the agent to which it delegates attributes, or else None."""
    record = getattr(agent, _ATTRIBUTE, None)
    return record if isinstance(record, TrainingRecord) else None


def set_training_record(agent: Any, record: TrainingRecord | None) -> None:
    """Store `record` on `agent`, so that copies and pickles of `agent` have it too."""
    if type(agent).__dictoffset__:
        vars(agent)[_ATTRIBUTE] = record
    else:
        _set_class_record(agent, record)
    if hasattr(type(agent), "_share_training_record"):
        agent._share_training_record(record)


def record_training(agents: Iterable[Any], encoding: Encoding, rows: RowIdentity) -> None:
    """Add a run that used `rows` in `encoding` to the record of each of `agents`."""
    first_record = TrainingRecord(encoding, (rows,))
    for agent in agents:
        previous = get_training_record(agent)
        set_training_record(
            agent, TrainingRecord(encoding, (*previous.rows, rows)) if previous else first_record
        )


def _set_class_record(agent: Any, record: TrainingRecord | None) -> Any:
    """Store `record` for an `agent` with `__slots__`, and return `agent`.

    Such an object takes no new attribute and no weak reference. So it gets a subclass of its own that holds
    the record, reports the original class as `__class__`, and is pickled as the original class.
    """
    base = agent.__class__
    set_class = vars(object)["__class__"].__set__

    def reduce_with_record(self: Any, protocol: int) -> tuple[Any, ...]:
        subclass = type(self)
        set_class(self, base)
        try:
            constructor, arguments, *state = self.__reduce_ex__(protocol)
        finally:
            set_class(self, subclass)
        return _rebuild_agent, (constructor, arguments, record), *state

    namespace = {
        "__slots__": (),
        "__module__": base.__module__,
        "__qualname__": base.__qualname__,
        "__class__": base,
        "__reduce_ex__": reduce_with_record,
        _ATTRIBUTE: record,
    }
    set_class(agent, base if record is None else type(base)(base.__name__, (base,), namespace))
    return agent


def _rebuild_agent(constructor: Any, arguments: tuple[Any, ...], record: TrainingRecord) -> Any:
    return _set_class_record(constructor(*arguments), record)
