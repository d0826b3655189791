"""The read-only view of a market that its agents' batches get."""

import copy
from typing import Any

import numpy as np

from compete_env.agents.batch import Uncertainty
from compete_env.agents.factory import Trained, is_built_in
from compete_env.agents.learner_set import LearnerSet
from compete_env.market.streams import AGENTS, create_role_generators
from compete_env.market.values import get_members


def create_learners(
    market: Any,
    templates: dict[int, Any],
    agents: dict[int, Any] | None = None,
    uncertainty: Uncertainty | None = None,
) -> LearnerSet:
    """Return the learners of some seats of `market`. Call their `reset` after each `reset` of the market.

    Args:
        market: The market, or markets in step.
        templates: By seat, a template, which may be `Trained` or a `OneOf`.
        agents: By seat, agents of a single market that exist already, to be used as they are.
        uncertainty: Where the learners report their uncertainty.
    """
    return LearnerSet(MarketContext(market, templates, agents, uncertainty), list(templates))


class MarketContext:
    """Implements `BatchContext`, which documents the members. `create_learners` has the arguments."""

    def __init__(
        self, market: Any, templates: dict[int, Any], agents: dict[int, Any] | None, uncertainty: Any
    ) -> None:
        self._market = market
        self._agents = agents
        self._templates = templates if agents else {seat: freeze_template(t) for seat, t in templates.items()}
        self.uncertainty: Uncertainty | None = uncertainty

    def set_market(self, market: Any) -> None:
        """Continue in `market`, a copy of the old market with other rules for the same seats."""
        self._market = market

    def set_trained_agents(self, agents: dict[int, Any]) -> None:
        """Make new batches of a single market use `agents`, by seat, as they are."""
        self._agents = (self._agents or {}) | agents
        self._templates = self._templates | {seat: Trained(agent) for seat, agent in agents.items()}

    @property
    def data(self) -> Any:
        return self._market.data

    @property
    def market_count(self) -> int:
        return len(self._market.keys)

    @property
    def seat_count(self) -> int:
        return self._market.n_agents

    @property
    def output_width(self) -> int:
        return self._market.action_width

    @property
    def asks_all_seats(self) -> bool:
        return not len(self._market.state.query.seat_indices)

    @property
    def t(self) -> int:
        return self._market.t

    @property
    def rounds(self) -> int:
        return self._market.rounds

    @property
    def reserved_rounds(self) -> int:
        return self._market.reserved_rounds

    @property
    def holdable_row_count(self) -> int:
        return self.data.n_train if self._market.split == "train" else len(self.data.targets)

    def get_templates(self, seat: int) -> tuple[Any, ...]:
        members = get_members(self._templates[seat])
        return tuple(member.agent if isinstance(member, Trained) else member for member in members)

    def get_template_indices(self, seat: int) -> np.ndarray:
        return self._market.draw_member_indices(self._templates[seat], seat)

    def is_trained(self, seat: int, market_index: int | None = None) -> bool:
        template = self._templates[seat]
        if market_index is None:
            return any(isinstance(member, Trained) for member in get_members(template))
        return isinstance(self._market.draw_template(template, seat, market_index), Trained)

    def get_trained_markets(self, seat: int) -> np.ndarray:
        is_trained = [isinstance(member, Trained) for member in get_members(self._templates[seat])]
        return np.array(is_trained)[self.get_template_indices(seat)]

    def create_agent(self, seat: int, market_index: int) -> Any:
        if self._agents:
            return self._agents[seat]
        return self._market.create_agent(self._templates[seat], seat, market_index)

    def create_generators(self, seat: int, market_indices: np.ndarray) -> list[np.random.Generator]:
        return create_role_generators(self._market.keys[market_indices], AGENTS, seat)

    def get_seed_set(self, seat: int, market_index: int | slice) -> tuple[np.ndarray, np.ndarray]:
        return self._market.get_seed_samples(seat, market_index)

    def count_max_recipients(self, seats: list[int]) -> int:
        return self._market.count_max_recipients(seats)

    def get_upcoming_users(self, market_index: int, count: int) -> np.ndarray:
        return self._market.get_upcoming_users(market_index, count)

    def get_upcoming_samples(self, count: int) -> np.ndarray:
        return self._market.get_upcoming_samples(count)


def freeze_template(template: Any) -> Any:
    """Return a copy of a built-in template, so that later changes to its parameters reach no market.

    A batch may read these parameters in every episode, and also when it exports an agent.
    """
    return copy.deepcopy(template) if all(map(is_built_in, get_members(template))) else template
