"""Algorithm 1 of Ginart et al. (2021), once in Python and once compiled.

    for each round:
        a user arrives, and every predictor predicts         batch.predict
        the user selects a winner, who is rewarded           market.step_round
        the winner adds the user's sample to its data        batch.update

The two loops give the same results. Each passes the market's row indices to the learners and their outputs
back, and reads neither. The environments make the same three calls, one round for each `step`.
"""

import time
from functools import cache
from typing import Any

import numpy as np

from compete_env._core.jit import Kernel, cache_dispatch, kernel
from compete_env.agents.batch import CompiledBatch, LearnerBatch
from compete_env.agents.factory import Trained
from compete_env.agents.learner_set import BatchFactory, create_batches
from compete_env.market.base import Market
from compete_env.market.context import create_learners

_SEGMENT_SECONDS = 0.1  # the interval at which the Python loop returns, for progress reports
_FIRST_SEGMENT_ROUNDS = 16
_FINISHED, _INVALID_OUTPUT, _UNFINISHED_UPDATE = range(3)  # why the compiled loop returned


class Engine:
    """Runs a single market with its agents.

    Args:
        market: A market that has been reset.
        agents: By seat, the agents, which are trained in place.
        new_seats: The seats whose agents have yet to learn their seed sets.
        batch_factory: Sorts the seats into batches, instead of `create_batches`.
    """

    def __init__(
        self,
        market: Market,
        agents: dict[int, Any],
        new_seats: set[int],
        batch_factory: BatchFactory | None = None,
    ) -> None:
        templates = {seat: agent if seat in new_seats else Trained(agent) for seat, agent in agents.items()}
        self.market = market
        self.learners = create_learners(market, templates, agents)
        if batch_factory:
            self.learners.batches = batch_factory(self.learners.context, list(agents))
        self.learners.reset()
        self._unbatched_agents: dict[int, Any] = {}  # They get batches before the next round.
        self._outputs = market.create_actions()
        self._predicted_round: int | None = None
        self._segment_rounds = _FIRST_SEGMENT_ROUNDS

    def set_market(self, market: Market) -> None:
        """Continue in `market`, a copy of `self.market` with other rules for the same seats."""
        context: Any = self.learners.context
        context.set_market(market)
        self.market = market

    def export_agents(self) -> dict[int, Any]:
        """Return the agents by seat, trained on all feedback so far."""
        agents = dict(self._unbatched_agents)
        for batch in self.learners.batches:
            agents |= batch.export_agents(0)
        return {seat: agents[seat] for seat in self.learners.seats}

    def export_agent(self, seat: int) -> Any:
        """Return `export_agents()[seat]`, with as little work as possible for the other seats."""
        batch = self._find_batch(seat)
        return batch.export_agent(seat) if batch else self._unbatched_agents[seat]

    def replace_agent(self, seat: int, agent: Any, row_indices: np.ndarray) -> None:
        """Put the trained `agent` in `seat`. The arguments are as for `LearnerBatch.replace_agent`.

        A batch that cannot take it is dissolved until the next round, so that further calls cost nothing.
        """
        self._predicted_round = None
        batch = self._find_batch(seat)
        if batch and not batch.replace_agent(seat, agent, row_indices):
            self._unbatched_agents |= batch.export_agents(0)
            self.learners.batches.remove(batch)
        if seat in self._unbatched_agents:
            self._unbatched_agents[seat] = agent
        context: Any = self.learners.context
        context.set_trained_agents(self._unbatched_agents | {seat: agent})

    def run_segment(self, stop: int) -> None:
        """Play some rounds, up to round `stop` at most, and return in time for Ctrl-C and reports."""
        if self._unbatched_agents:
            self._restore_batches()
        batches = self.learners.batches
        if len(batches) == 1 and isinstance(batches[0], CompiledBatch) and self.market.is_compiled:
            self._run_compiled(batches[0], stop)
            return
        round_count = min(stop - self.market.t, self._segment_rounds)
        start_time = time.perf_counter()
        self._run_python(self.market.t + round_count)
        seconds = time.perf_counter() - start_time
        self._segment_rounds = int(round_count * _SEGMENT_SECONDS / (seconds + 1e-6)) + 1

    def _find_batch(self, seat: int) -> LearnerBatch | None:
        return next((batch for batch in self.learners.batches if seat in batch.seats), None)

    def _restore_batches(self) -> None:
        """Create batches for the agents that `replace_agent` has left without one."""
        for batch in create_batches(self.learners.context, sorted(self._unbatched_agents)):
            batch.reset()
            self.learners.batches.append(batch)
        self._unbatched_agents = {}

    def _run_python(self, stop: int) -> None:
        """The loop for any agents and rules."""
        market, batches, outputs = self.market, self.learners.batches, self._outputs
        query = market.state.query
        for t in range(market.t, stop):
            if t != self._predicted_round:  # if a custom rule refused this round, no agent is called twice
                for batch in batches:
                    batch.predict(query, outputs)
                self._predicted_round = t
            market.step_round(outputs)
            for feedback in market.round_feedback:
                for batch in batches:
                    batch.update(feedback)

    def _run_compiled(self, batch: CompiledBatch, stop: int) -> None:
        """Run the compiled loop, and then whatever it had to leave to Python."""
        market = self.market
        stop = batch.prepare_rounds(market.t, stop)
        market.prepare_rounds(stop)
        run_rounds = _create_compiled_loop(batch.predict_kernel, market.step_kernel, batch.update_kernel)
        market.t, status = run_rounds(batch.state, market.state, market.t, stop, self._outputs)
        if status == _INVALID_OUTPUT:
            market.check_actions(self._outputs, market.n_actions)
        elif status == _UNFINISHED_UPDATE:
            batch.finish_update(market.state.feedback)


@cache
def _create_compiled_loop(predict: Kernel, step_round: Kernel, update: Kernel) -> Kernel:
    """Return the loop for built-in rules and one compiled batch. It returns the next round and a status."""

    @cache_dispatch
    @kernel()
    def run_rounds(batch: Any, market: Any, start: int, stop: int, outputs: np.ndarray) -> tuple[int, int]:
        for t in range(start, stop):
            if not predict(batch, t, market.query, outputs):
                return t, _INVALID_OUTPUT
            step_round(market, 0, t, outputs)
            if not update(batch, market.feedback):
                return t + 1, _UNFINISHED_UPDATE
        return stop, _FINISHED

    return run_rounds
