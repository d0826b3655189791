"""The state in which an agent took its seat, from which it is rebuilt without deleted rows."""

import copy
from contextlib import suppress
from typing import Any, Self

import numpy as np

from compete_env._core.copying import deep_copy
from compete_env.agents.factory import Trained, is_built_in
from compete_env.agents.protocols import describe_seat
from compete_env.agents.provenance import get_training_record
from compete_env.data import Dataset
from compete_env.market.base import Market


class AgentSource:
    """Creates agents that equal `agent` as it is now, before its first sample. It is immutable.

    It keeps a copy of `agent` if it can, because the user may modify the template later, and a factory may
    return another agent at each call or be impossible to pickle.

    Args:
        template: The template from which `agent` was created.
        agent: The seat's new agent.
    """

    def __init__(self, template: Any, agent: Any) -> None:
        self.is_trained = isinstance(template, Trained)
        self._record = get_training_record(agent)
        self._template: Any = None
        self._initial_agent: Any = None
        if is_built_in(template):
            self._template = copy.copy(template)
            return
        with suppress(Exception):  # An agent's own `__deepcopy__` can raise any exception.
            self._initial_agent = deep_copy(agent)
        if self._initial_agent is None or self._initial_agent is agent:
            self._template, self._initial_agent = template, None

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self

    def create_agent(self, market: Market, seat: int, current_agent: Any) -> Any:
        """Return a new agent with the initial state and random stream of `current_agent`.

        Raises:
            ValueError: If the template gives `current_agent` itself, with all that it has learned.
        """
        if self._template is None:
            return deep_copy(self._initial_agent)
        agent = market.create_agent(self._template, seat)
        if agent is current_agent and (self.is_trained or not hasattr(agent, "reset")):
            raise ValueError(
                f"{describe_seat(seat, agent)} cannot be rebuilt, because its template gives the same object "
                "every time: pass a factory that creates a new agent, or give it a method unlearn(X, y)"
            )
        return agent

    def find_earlier_rows(self, data: Dataset, rows: np.ndarray, default: np.ndarray) -> np.ndarray:
        """Return a mask of the `rows` of `data` that the agent may have learned before it took its seat.

        The result is `default` for a `Trained` agent that has no record of its training.
        """
        if self._record:
            return self._record.find_used_rows(data)[rows]
        return default & self.is_trained
