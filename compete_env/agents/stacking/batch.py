"""The learner batch that defers the torch work of one market's agents to a `StackScheduler`."""

from __future__ import annotations

import math
import weakref
from dataclasses import dataclass
from itertools import islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from compete_env._core.jit import kernel
from compete_env.agents.adapters.common import draw_seed
from compete_env.agents.adapters.torch import TorchAgent
from compete_env.agents.adapters.torch_modules import import_torch
from compete_env.agents.batch import NO_INDEX, BatchContext, CompiledBatch, FeedbackBatch, Query
from compete_env.agents.calls import RowContext
from compete_env.agents.networks.kernels import apply_softmax

if TYPE_CHECKING:
    from compete_env.agents.stacking.group import StackGroup
    from compete_env.agents.stacking.scheduler import StackScheduler

CACHED_ROUNDS = 256


class OutputsPending(Exception):
    """Raised between two rounds: the market can continue only after `StackScheduler.refresh_outputs`."""


class Job(NamedTuple):
    """One agent's retraining.

    Attributes:
        tensors: The agent's `ModuleStack.list_tensors`, which the retraining updates.
        row_indices, targets: By step, a batch that is padded to the agent's `batch_size`.
        row_counts: By step, the number of rows before the padding.
        dropout_keys: By step, the key of the dropout masks.
    """

    tensors: list[Any]
    row_indices: np.ndarray
    targets: np.ndarray
    row_counts: np.ndarray
    dropout_keys: np.ndarray


@dataclass(slots=True, eq=False)
class StackedAgent:
    """The agent of one seat in one market.

    Attributes:
        tensors: Its weights and optimizer state.
        valid_until: The first round for which no output is cached.
    """

    batch: StackedBatch
    seat: int
    agent: TorchAgent
    group: StackGroup
    tensors: list[Any]
    valid_until: int = 0


class _State(NamedTuple):
    """The cached outputs and the samples of a `StackedBatch`.

    Attributes:
        agent_indices: By seat, its index in `seats` or NO_INDEX.
        outputs: A ring buffer, by round modulo its length and by seat.
        row_indices, targets: By agent, its samples. They have room for one more.
        sample_counts: By agent, the used length of these two arrays.
        training_counts: By agent, the sample count at which its next training is due.
    """

    seats: np.ndarray
    agent_indices: np.ndarray
    outputs: np.ndarray
    row_indices: np.ndarray
    targets: np.ndarray
    sample_counts: np.ndarray
    training_counts: np.ndarray


@kernel()
def _copy_outputs(state: _State, t: int, query: Query, out: np.ndarray) -> bool:
    """Write each seat's cached output for round `t`, and return whether all are finite."""
    is_finite = True
    for seat in state.seats:
        for column, value in enumerate(state.outputs[t % CACHED_ROUNDS, seat]):
            out[0, seat, column] = value
            is_finite &= np.isfinite(out[0, seat, column])
    return is_finite


@kernel()
def _append_sample(state: _State, feedback: FeedbackBatch) -> bool:
    """Give the sample to its recipients. Return False if a training is due or the arrays are full."""
    is_complete = True
    for position in range(feedback.recipient_counts[0]):
        index = state.agent_indices[feedback.recipients[0, position]]
        if index != NO_INDEX:
            count = state.sample_counts[index]
            state.row_indices[index, count] = feedback.row_indices[0]
            state.targets[index, count] = feedback.targets[0]
            state.sample_counts[index] = count + 1
            is_complete &= count + 1 < min(state.training_counts[index], state.targets.shape[1])
    return is_complete


class StackedBatch(CompiledBatch, predict_kernel=_copy_outputs, update_kernel=_append_sample):
    """The stacked `TorchAgent`s of a single market, whose outputs are cached for the upcoming users.

    Stacks read inputs by row index, so the agent objects get their samples only when they are exported.

    Args:
        context: The market.
        groups: By seat, the group of its agent.
        scheduler: The scheduler that trains the agents and fills the cache.

    Attributes:
        error: The error of a retraining that diverged, if any.
    """

    def __init__(
        self, context: BatchContext, groups: dict[int, StackGroup], scheduler: StackScheduler
    ) -> None:
        super().__init__(context, list(groups))
        self._groups = groups
        self._scheduler = scheduler
        self.error: Exception | None = None

    def reset(self) -> None:
        context = self.context
        self._valid_until = 0
        self._entries = []
        for seat, group in self._groups.items():
            agent = context.create_agent(seat, 0)
            # A reference cycle would keep the stacks' memory after the last run.
            entry = StackedAgent(weakref.proxy(self), seat, agent, group, group.list_tensors(agent))
            self._entries.append(entry)
        seed_sets = [context.get_seed_set(seat, 0) for seat in self.seats]
        sample_counts = np.array([len(targets) for _, targets in seed_sets])
        shape = len(self.seats), sample_counts.max() + 1
        self.state = _State(
            seats=np.array(self.seats),
            agent_indices=self._index_seats(),
            outputs=np.zeros((CACHED_ROUNDS, context.seat_count, context.output_width)),
            row_indices=np.zeros(shape, np.int64),
            targets=np.zeros(shape, np.float32),
            sample_counts=sample_counts,
            training_counts=np.array([entry.agent.rows_until_retraining for entry in self._entries]),
        )
        for index, (row_indices, targets) in enumerate(seed_sets):
            self.state.row_indices[index, : len(targets)] = row_indices
            self.state.targets[index, : len(targets)] = targets
        self._submit_due_jobs(None)

    def prepare_rounds(self, start: int, stop: int) -> int:
        if start >= self._valid_until:
            self._raise_if_diverged()
            self._valid_until = min(entry.valid_until for entry in self._entries)
            if start >= self._valid_until:
                self._scheduler.waiting_batches.append(self)
                raise OutputsPending
        return min(stop, self._valid_until)

    def finish_update(self, feedback: FeedbackBatch) -> None:
        self._submit_due_jobs(self.context.t - 1)
        state = self.state
        if (capacity := state.targets.shape[1]) in state.sample_counts:
            padding = (0, 0), (0, capacity)
            self.state = state._replace(
                row_indices=np.pad(state.row_indices, padding), targets=np.pad(state.targets, padding)
            )

    def export_agents(self, market_index: int) -> dict[int, Any]:
        if not all(entry.valid_until for entry in self._entries):  # A retraining may be queued.
            self._scheduler.run_jobs()
        self._raise_if_diverged()
        state = self.state
        for index, entry in enumerate(self._entries):
            samples = entry.agent._samples
            if samples.count < state.sample_counts[index]:
                missing = index, slice(samples.count, state.sample_counts[index])
                samples.add(
                    *self.context.data.get_samples(state.row_indices[missing], state.targets[missing])
                )
        return {entry.seat: entry.agent for entry in self._entries}

    def list_expiring_entries(self) -> list[StackedAgent]:
        """Return the entries whose cached outputs are invalid, or would soon pause the market again."""
        horizon = min(self.context.t + CACHED_ROUNDS // 4, self.context.rounds)
        return [entry for entry in self._entries if entry.valid_until < horizon]

    def store_outputs(self, entry: StackedAgent, outputs: np.ndarray) -> None:
        """Cache the actions of `entry` from the current round on, given its module's `outputs` by round."""
        context = self.context
        if context.output_width > 1:
            apply_softmax(outputs)
        elif context.data.n_classes:
            outputs = outputs.argmax(1)[:, None]
        entry.valid_until = context.t + len(outputs)
        self.state.outputs[np.arange(context.t, entry.valid_until) % CACHED_ROUNDS, entry.seat] = outputs

    def _submit_due_jobs(self, t: int | None) -> None:
        """Queue the trainings that became due in round `t`, or with None on the seed sets."""
        state = self.state
        for index in (state.sample_counts >= state.training_counts).nonzero()[0].tolist():
            entry, count = self._entries[index], state.sample_counts.item(index)
            job = _create_job(entry, state.row_indices[index, :count], state.targets[index, :count])
            last_row = state.row_indices[index, count - 1 : count]
            self._scheduler.submit_job(
                entry, job, None if t is None else RowContext(t, self.context.data, last_row)
            )
            entry.agent._schedule_retraining(count)
            state.training_counts[index] = entry.agent._next_training_count
            entry.valid_until = self._valid_until = 0

    def _raise_if_diverged(self) -> None:
        if self.error:
            raise self.error


def _create_job(entry: StackedAgent, row_indices: np.ndarray, targets: np.ndarray) -> Job:
    """Return a training on the samples `row_indices` and `targets`, in the batches that the agent draws."""
    agent, batch_size = entry.agent, entry.agent.batch_size
    step_count = agent._count_training_steps(len(targets))
    seed = draw_seed(agent._rng)
    epochs = agent._iterate_epochs(len(targets), step_count, import_torch().Generator().manual_seed(seed))
    first_epoch = next(epochs)
    batch_starts = np.arange(0, len(first_epoch), batch_size)
    epoch_count = math.ceil(step_count / len(batch_starts))
    padded_epochs = np.zeros((epoch_count, len(batch_starts) * batch_size), np.int64)
    padded_epochs[:, : len(first_epoch)] = [first_epoch, *islice(epochs, epoch_count - 1)]
    batches = padded_epochs.reshape(-1, batch_size)[:step_count]
    steps = np.arange(step_count)
    row_counts = np.minimum(len(first_epoch) - batch_starts, batch_size).take(steps, mode="wrap")
    return Job(entry.tensors, row_indices[batches], targets[batches], row_counts, (seed << 31) + steps)
