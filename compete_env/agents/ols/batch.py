"""The `OLS` seats of any number of markets, whose fits are updated in compiled code."""

from typing import Any, NamedTuple

import numpy as np

from compete_env._core.checks import check_memory
from compete_env._core.jit import kernel
from compete_env.agents.batch import NO_INDEX, BatchContext, CompiledBatch, FeedbackBatch, Query
from compete_env.agents.ols.fit import (
    WORK_PER_CALL,
    Fits,
    add_sample,
    copy_fit,
    create_fits,
    predict_row,
    refactorize,
    solve_coefficients,
)
from compete_env.agents.python_batch import create_agents, learn_seed_set

_MAX_STACK_BYTES = 2**28
_INITIAL_LOG_LENGTH = 1024
_SAMPLE = np.dtype([("fit_index", np.int32), ("row_index", np.int32), ("target", np.float32)])


def can_stack_fits(context: BatchContext) -> bool:
    """Return whether fits of full rank are small enough. Larger ones spend little of their time in Python."""
    return 16 * context.data.n_features**2 * context.market_count * context.seat_count <= _MAX_STACK_BYTES


class _State(NamedTuple):
    """The fits, ordered by market and then by `seats`.

    Attributes:
        features: The data set's.
        agent_indices: By seat, its index in `seats` or NO_INDEX.
        sample_log: By market, the samples that the fits have taken. It has room for one more feedback.
        log_sizes: By market, the used length of `sample_log`.
    """

    fits: Fits
    features: np.ndarray
    seats: np.ndarray
    agent_indices: np.ndarray
    sample_log: np.ndarray
    log_sizes: np.ndarray


@kernel()
def _predict_seats(state: _State, t: int, query: Query, out: np.ndarray) -> bool:
    """Write each seat's prediction, and return whether all are finite."""
    is_finite = True
    for market, user in enumerate(query.row_indices):
        for agent_index, seat in enumerate(state.seats):
            fit_index = market * len(state.seats) + agent_index
            out[market, seat, 0] = predict_row(state.fits, fit_index, state.features[user])
            is_finite &= np.isfinite(out[market, seat, 0])
    return is_finite


@kernel()
def _update_fits(state: _State, feedback: FeedbackBatch) -> bool:
    """Update the recipients' fits. Return False if a rank is ambiguous or the log is nearly full."""
    is_complete = True
    for market, row_index in enumerate(feedback.row_indices):
        target = feedback.targets[market]
        for position in range(feedback.recipient_counts[market]):
            agent_index = state.agent_indices[feedback.recipients[market, position]]
            if agent_index != NO_INDEX:
                fit_index = market * len(state.seats) + agent_index
                sample = state.sample_log[market, state.log_sizes[market]]
                sample.fit_index, sample.row_index, sample.target = fit_index, row_index, target
                state.log_sizes[market] += 1
                add_sample(state.fits, fit_index, state.features[row_index], np.float64(target))
                solve_coefficients(state.fits, fit_index)
                is_complete &= not state.fits.status[fit_index].is_rank_ambiguous
        is_complete &= state.log_sizes[market] + len(state.seats) <= state.sample_log.shape[1]
    return is_complete


class OLSBatch(CompiledBatch, predict_kernel=_predict_seats, update_kernel=_update_fits):
    """The agent objects get their samples from the log: when they are exported, or a fit needs them all."""

    def __getstate__(self) -> dict[str, Any]:
        # A copy must read its own data set's array, which a transform may still be filling.
        return vars(self) | {"state": self.state._replace(features=None)}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.state = self.state._replace(features=self.context.data.features)

    def reset(self) -> None:
        context, n_features = self.context, self.context.data.n_features
        self._agents = []
        for market_index, agents in enumerate(create_agents(context, self.seats)):
            for seat, agent in agents.items():
                learn_seed_set(context, seat, market_index, agent)
                self._agents.append(agent)
        fits = create_fits(len(self._agents), n_features, rank_capacity=n_features)
        for fit_index, agent in enumerate(self._agents):
            if not agent._samples.count:
                agent._reset_fit(n_features)
            copy_fit(agent._fit, 0, fits, fit_index)
        self.state = _State(
            fits=fits,
            features=context.data.features,
            seats=np.array(self.seats),
            agent_indices=self._index_seats(),
            sample_log=np.empty((context.market_count, 0), _SAMPLE),
            log_sizes=np.zeros(context.market_count, np.int64),
        )
        self._copied_log_sizes = [0] * len(self._agents)
        self._rounds_per_call = WORK_PER_CALL // (len(self.seats) * (n_features**2 + 100)) + 1
        self._grow_log(min(context.rounds, _INITIAL_LOG_LENGTH))

    def prepare_rounds(self, start: int, stop: int) -> int:
        return min(stop, start + self._rounds_per_call)

    def finish_update(self, feedback: FeedbackBatch) -> None:
        state = self.state
        for fit_index in np.flatnonzero(state.fits.status["is_rank_ambiguous"]).tolist():
            self._copy_samples(fit_index)
            refactorize(state.fits, fit_index, *self._agents[fit_index]._samples.get_arrays())
        if (size := state.log_sizes.max()) + len(self.seats) > state.sample_log.shape[1]:
            self._grow_log(2 * size)

    def export_agents(self, market_index: int) -> dict[int, Any]:
        fits, agents = self.state.fits, {}
        for fit_index, seat in enumerate(self.seats, market_index * len(self.seats)):
            self._copy_samples(fit_index)
            agent = agents[seat] = self._agents[fit_index]
            agent._fit = create_fits(1, self.context.data.n_features, fits.status["rank"][fit_index])
            copy_fit(fits, fit_index, agent._fit, 0)
        return agents

    def _grow_log(self, length: int) -> None:
        """Make room in each market's log for `length` samples and one more feedback."""
        context, log = self.context, self.state.sample_log
        row_count = len(log) * context.reserved_rounds * context.count_max_recipients(self.seats)
        check_memory(f"the agents' {row_count:,} rows", row_count * (4 * context.data.n_features + 8))
        padding = (0, 0), (0, length + len(self.seats) - log.shape[1])
        self.state = self.state._replace(sample_log=np.pad(log, padding))

    def _copy_samples(self, fit_index: int) -> None:
        """Append to an agent's sample buffer the logged samples that it lacks."""
        market_index = fit_index // len(self.seats)
        size = self.state.log_sizes.item(market_index)
        samples = self.state.sample_log[market_index, self._copied_log_sizes[fit_index] : size]
        samples = samples[samples["fit_index"] == fit_index]
        X, y = self.context.data.get_samples(samples["row_index"], samples["target"])
        self._agents[fit_index]._samples.add(X, y)
        self._copied_log_sizes[fit_index] = size
