"""The scheduler that does the deferred torch work of many markets in stacks."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Hashable
from contextlib import suppress
from typing import TYPE_CHECKING, Any

import numpy as np

from compete_env.agents.adapters.torch import DIVERGENCE_MESSAGE, TorchAgent
from compete_env.agents.adapters.torch_modules import import_torch
from compete_env.agents.base import is_unmodified_instance
from compete_env.agents.batch import BatchContext, LearnerBatch
from compete_env.agents.calls import CallContext, make_learn_error
from compete_env.agents.factory import Trained
from compete_env.agents.learner_set import create_batches
from compete_env.agents.stacking.batch import CACHED_ROUNDS, Job, StackedAgent, StackedBatch

if TYPE_CHECKING:
    from compete_env.agents.stacking.group import StackGroup


class StackScheduler:
    """Collects the retrainings and predictions of `run_count` markets on `data`, and runs them in stacks."""

    def __init__(self, data: Any, run_count: int) -> None:
        self._data = data
        self._run_count = run_count
        self._inputs: dict[Any, Any] = {}  # by device
        self._groups: dict[Hashable, StackGroup | None] = {}  # by signature; None if it cannot be stacked
        self._jobs: dict[StackedAgent, tuple[Job, CallContext]] = {}
        self.waiting_batches: list[StackedBatch] = []

    def create_batches(self, context: BatchContext, seats: list[int]) -> list[LearnerBatch]:
        """Return a `StackedBatch` for the `seats` that can be stacked, and ordinary ones for the rest."""
        groups = {seat: group for seat in seats if (group := self._find_group(context, seat))}
        batches = create_batches(context, [seat for seat in seats if seat not in groups])
        # The stacked batch is first, so that it pauses a round before any other agent has predicted.
        return [StackedBatch(context, groups, self), *batches] if groups else batches

    def submit_job(self, entry: StackedAgent, job: Job, context: CallContext) -> None:
        """Queue the retraining `job` of `entry`. `context` is for the message if it diverges."""
        if entry in self._jobs:
            self.run_jobs()
        self._jobs[entry] = job, context

    def run_jobs(self) -> None:
        """Run all queued retrainings. A batch whose agent diverges raises the error in its own market."""
        jobs, self._jobs = self._jobs, {}
        # A stack takes as many steps as its longest job.
        entries = sorted(jobs, key=lambda entry: len(jobs[entry][0].row_counts))
        for group, members in _split_by_group(entries).items():
            for entry, is_finite in zip(members, group.train([jobs[entry][0] for entry in members])):
                if not is_finite:
                    cause = FloatingPointError(DIVERGENCE_MESSAGE)
                    entry.batch.error = make_learn_error(entry.seat, entry.agent, jobs[entry][1], cause)
                    entry.batch.error.__cause__ = cause

    def refresh_outputs(self) -> None:
        """Run all queued retrainings, and cache outputs for the markets that raised `OutputsPending`."""
        self.run_jobs()
        batches, self.waiting_batches = self.waiting_batches, []
        entries = [entry for batch in batches for entry in batch.list_expiring_entries()]
        for group, members in _split_by_group(entries).items():
            users = [entry.batch.context.get_upcoming_users(0, CACHED_ROUNDS) for entry in members]
            row_count = max(map(len, users))
            padded_users = [np.resize(rows, row_count) for rows in users]
            outputs = group.predict([entry.tensors for entry in members], padded_users)
            for entry, rows, entry_outputs in zip(members, users, outputs):
                entry.batch.store_outputs(entry, entry_outputs[: len(rows)])

    def _find_group(self, context: BatchContext, seat: int) -> StackGroup | None:
        """Return the group of the agent in `seat`, or None if that agent must run on its own."""
        agent = context.create_agent(seat, 0)
        signature = None if context.is_trained(seat) else _find_signature(agent)
        if signature is None:
            return None
        if signature not in self._groups:
            from compete_env.agents.stacking.group import StackGroup  # This module imports torch.

            self._groups[signature] = None
            # The user's code can raise anything under `vmap`. A fault of its own recurs on the ordinary path.
            with suppress(Exception):
                self._groups[signature] = StackGroup(agent, self._get_inputs, self._run_count)
        return self._groups[signature]

    def _get_inputs(self, device: Any) -> Any:
        """Return the inputs of all rows as a tensor on `device`, in the data set's dtype."""
        if device not in self._inputs:
            inputs = self._data.get_inputs(np.arange(len(self._data.targets)))
            self._inputs[device] = import_torch().from_numpy(inputs).to(device)
        return self._inputs[device]


def get_stack_device(template: Any, agent: Any) -> str | None:
    """Return the type of device on which `agent`, a new instance of `template`, may be stacked, or None."""
    return None if isinstance(template, Trained) or _find_signature(agent) is None else agent.device.type


def _find_signature(agent: Any) -> Hashable | None:
    """Return the signature of `agent`, or None if it is clear without running it that it is not stacked."""
    if not is_unmodified_instance(agent, TorchAgent) or not _has_array_inputs(agent):
        return None
    # These modules import torch.
    from compete_env.agents.stacking.group import is_worth_stacking
    from compete_env.agents.stacking.signature import compute_signature

    with suppress(Exception):  # Besides `UnstackableError`, a cyclic or unhashable attribute raises.
        signature = compute_signature(agent) if is_worth_stacking(agent) else None
        hash(signature)
        return signature
    return None


def _has_array_inputs(agent: TorchAgent) -> bool:
    """Return whether the inputs of `agent` are a dense array whose values need no check before a call."""
    samples = agent._samples
    if samples.input_shape is None:  # a float32 table
        return agent._input_dtype.is_floating_point
    if samples.input_dtype is None or len(samples.input_shape) < 2:  # objects, a frame or a sparse matrix
        return False
    return agent._input_dtype.is_floating_point or samples.input_dtype.kind != "f"


def _split_by_group(entries: list[StackedAgent]) -> dict[StackGroup, list[StackedAgent]]:
    """Return `entries` by group, in their order."""
    members = defaultdict(list)
    for entry in entries:
        members[entry.group].append(entry)
    return members
