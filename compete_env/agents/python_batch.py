"""Batches for any Python agents, which are called through their own methods."""

from typing import Any

import numpy as np

from compete_env._core.checks import check_memory
from compete_env.agents.adapters.common import iterate_components
from compete_env.agents.base import BuiltInAgent
from compete_env.agents.batch import BatchContext, FeedbackBatch, LearnerBatch, Query
from compete_env.agents.calls import (
    RowContext,
    call_generate,
    call_learn,
    call_learn_click,
    call_predict,
    call_predict_proba,
    call_recommend,
    make_learn_error,
    make_predict_error,
    validate_predictions,
)
from compete_env.agents.prediction_cache import PredictionCache
from compete_env.agents.protocols import has_pure_predict


def create_agents(context: BatchContext, seats: list[int]) -> list[dict[int, Any]]:
    """Return the agents of `seats` by market and seat, after checking the memory that they will take."""
    agents = [{seat: context.create_agent(seat, 0) for seat in seats}]
    market_count = context.market_count
    if market_count > 1:
        arrays = (part for part in iterate_components(agents[0]) if isinstance(part, np.ndarray))
        check_memory(f"the agents of {market_count:,} markets", market_count * sum(a.nbytes for a in arrays))
    for market_index in range(1, market_count):
        agents.append({seat: context.create_agent(seat, market_index) for seat in seats})
    return agents


def learn_seed_set(context: BatchContext, seat: int, market_index: int, agent: Any) -> None:
    """Train `agent` on the seed set of `seat`, unless the set is empty or the agent is `Trained`."""
    if context.is_trained(seat, market_index):
        return
    row_indices, targets = context.get_seed_set(seat, market_index)
    if len(row_indices):
        X, y = context.data.get_samples(row_indices, targets)
        call_learn(seat, agent, X, y, None)


class _UncachedMarket:
    """The `agents` of one market that are called in every round, by seat.

    Attributes:
        calls: For each agent, its seat, its index in the flattened outputs, the agent, and whether it needs
            a copy of the inputs. The last agent gets the original.
    """

    def __init__(self, index: int, agents: dict[int, Any], seat_count: int) -> None:
        self.index = index
        self.agents = agents
        last_seat = list(agents)[-1]
        self.calls = [
            (seat, index * seat_count + seat, agent, seat != last_seat) for seat, agent in agents.items()
        ]


class PredictorBatch(LearnerBatch):
    """Any predictors. Those with `pure_predict` go through a cache; the others are called in every round."""

    output_dtype: type = float
    _out: Any = None
    _flat_out: Any  # a memoryview of `_out`, whose items are quicker to set

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_out": None, "_flat_out": None}

    def reset(self) -> None:
        context = self.context
        self._data = context.data
        self._is_single = context.market_count == 1  # its arrays need no slicing
        self._width = self.get_output_width()
        has_scalar_outputs = self._width == 1 and self.output_dtype is float
        self._is_inlined = has_scalar_outputs and context.asks_all_seats and not context.data.has_raw_inputs
        self._agents = create_agents(context, self.seats)
        self._check_memory()
        cached_agents = {}
        uncached_agents: dict[int, dict[int, Any]] = {}
        for market_index, agents in enumerate(self._agents):
            for seat, agent in agents.items():
                learn_seed_set(context, seat, market_index, agent)
                if self._is_cacheable(agent):
                    cached_agents[market_index, seat] = agent
                else:
                    uncached_agents.setdefault(market_index, {})[seat] = agent
        self._uncached_markets = [
            _UncachedMarket(market_index, agents, context.seat_count)
            for market_index, agents in uncached_agents.items()
        ]
        self._cache = PredictionCache(self, cached_agents) if cached_agents else None

    def predict(self, query: Query, out: np.ndarray) -> None:
        if self._cache:
            self._cache.predict(out)
        for market in self._uncached_markets:
            rows = query.row_indices if self._is_single else query.row_indices[market.index, None]
            if not self._is_inlined:
                is_selected = len(query.seat_indices) > 0
                for seat, agent in market.agents.items():
                    if not is_selected or seat == query.seat_indices.item(market.index):
                        out[market.index, seat] = self.call_agent(seat, agent, rows)[0]
                continue
            inputs = self._data.get_inputs(rows)
            # This is `call_agent` inlined. Its calls and checks would take as long as a small agent does.
            if out is not self._out:
                self._out, self._flat_out = out, out.ravel().data
            flat_out = self._flat_out
            for seat, flat_index, agent, needs_copy in market.calls:
                try:
                    prediction = agent.predict(inputs.copy() if needs_copy else inputs)
                except Exception as error:
                    raise make_predict_error(seat, agent, self._create_context(rows), error) from error
                try:
                    (flat_out[flat_index],) = prediction.tolist()
                except (AttributeError, TypeError, ValueError):  # not an array of one number
                    context = self._create_context(rows)
                    out[market.index, seat] = validate_predictions(seat, agent, prediction, 1, context)

    def update(self, feedback: FeedbackBatch) -> None:
        if self._cache:
            self._cache.update(feedback)
        rows, targets = feedback.row_indices, feedback.targets
        for market in self._uncached_markets:
            index = market.index
            if not self._is_single:
                rows, targets = feedback.row_indices[index, None], feedback.targets[index, None]
            count = feedback.recipient_counts.item(index)
            recipients = feedback.recipients
            seats = (recipients.item(index, 0),) if count == 1 else recipients[index, :count].tolist()
            for seat in seats:
                if seat in market.agents:
                    agent = market.agents[seat]
                    X, y = self._data.get_samples(rows, targets)
                    try:
                        agent.learn(X, y)
                    except Exception as error:
                        context = RowContext(self.context.t - 1, self._data, rows)
                        raise make_learn_error(seat, agent, context, error) from error

    def export_agents(self, market_index: int) -> dict[int, Any]:
        if self._cache:
            self._cache.flush(market_index)
        return self._agents[market_index]

    def replace_agent(self, seat: int, agent: Any, row_indices: np.ndarray) -> bool:
        is_cacheable = self._is_cacheable(agent)
        if is_cacheable != self._is_cacheable(self._agents[0][seat]):
            return False
        self._agents[0][seat] = agent
        if is_cacheable and self._cache:
            self._cache.set_agent(0, seat, agent)
        else:
            agents = self._uncached_markets[0].agents | {seat: agent}
            self._uncached_markets[0] = _UncachedMarket(0, agents, self.context.seat_count)
        return True

    @property
    def uses_probabilities(self) -> bool:
        """Whether `call_agent` may call `predict_proba`."""
        return self.context.output_width > 1

    def get_output_width(self) -> int:
        """Return the number of columns that `call_agent` returns."""
        return self.context.output_width

    def call_agent(self, seat: int, agent: Any, rows: np.ndarray) -> np.ndarray:
        """Return the outputs of `agent` for the row indices `rows`, with shape (rows, width)."""
        inputs, class_count = self._data.get_inputs(rows), self.context.output_width
        if class_count > 1:
            return call_predict_proba(seat, agent, inputs, class_count, self._create_context(rows))
        return call_predict(seat, agent, inputs, self._create_context(rows))[:, None]

    def _is_cacheable(self, agent: Any) -> bool:
        return self.context.asks_all_seats and has_pure_predict(agent, self.uses_probabilities)

    def _create_context(self, rows: np.ndarray) -> RowContext:
        return RowContext(self.context.t, self._data, rows)

    def _check_memory(self) -> None:
        """Built-in agents keep every sample. Of other agents, only the size of the seed set is known."""
        context = self.context
        seed_sizes = {seat: len(context.get_seed_set(seat, 0)[0]) for seat in self.seats}
        built_in_seats = [seat for seat, agent in self._agents[0].items() if isinstance(agent, BuiltInAgent)]
        rows_per_market = sum(seed_sizes[seat] for seat in built_in_seats)
        rows_per_market += context.reserved_rounds * context.count_max_recipients(built_in_seats)
        row_count = max(seed_sizes.values()) + context.market_count * rows_per_market
        check_memory(f"the agents' {row_count:,} rows", row_count * (self._data.row_nbytes + 8))


class GeneratorBatch(PredictorBatch):
    """Any predictors under `task="generation"`, whose outputs are objects."""

    output_dtype = object

    def call_agent(self, seat: int, agent: Any, rows: np.ndarray) -> np.ndarray:
        return call_generate(seat, agent, self._data.get_inputs(rows), self._create_context(rows))[:, None]


class RecommenderBatch(LearnerBatch):
    """Any recommenders. Only the selected seat is called, so there is nothing to cache."""

    def reset(self) -> None:
        self._agents = create_agents(self.context, self.seats)

    def predict(self, query: Query, out: np.ndarray) -> None:
        item_count, t = self.context.data.n_items, self.context.t
        for market_index, agents in enumerate(self._agents):
            seat = query.seat_indices.item(market_index)
            if seat in agents:
                user = query.row_indices.item(market_index)
                out[market_index, seat, 0] = call_recommend(seat, agents[seat], user, item_count, t)

    def update(self, feedback: FeedbackBatch) -> None:
        last_round = self.context.t - 1
        for market_index, agents in enumerate(self._agents):
            for position in range(feedback.recipient_counts.item(market_index)):
                seat = feedback.recipients.item(market_index, position)
                # Free users are a recommender's seed set, which a `Trained` agent does not learn.
                if seat in agents and (last_round >= 0 or not self.context.is_trained(seat, market_index)):
                    outcome = (
                        feedback.row_indices.item(market_index),
                        *feedback.targets[market_index].tolist(),
                    )
                    call_learn_click(seat, agents[seat], outcome, last_round)

    def export_agents(self, market_index: int) -> dict[int, Any]:
        return self._agents[market_index]
