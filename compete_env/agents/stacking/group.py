"""The agents that share a signature: whether stacking suits them, and the stacks that they use."""

import copy
import math
import warnings
from collections.abc import Callable, Sequence
from itertools import batched
from typing import Any

import numpy as np
import torch
from torch import nn

from compete_env.agents.adapters.torch import TorchAgent
from compete_env.agents.adapters.torch_modules import fork_torch_rng
from compete_env.agents.stacking.batch import Job
from compete_env.agents.stacking.dropout import KeyedDropout
from compete_env.agents.stacking.signature import UnstackableError, compute_signature
from compete_env.agents.stacking.stack import ModuleStack, get_weights

# Stacking saves torch's overhead for each call. Above this product of parameters and batch rows,
# arithmetic dominates a step on the CPU.
_MAX_CPU_WORK = 1_000_000
_MAX_BATCH_SIZE = 256  # A larger batch would consist mostly of padding.
_MAX_SHORT_BATCH_SIZES = 4  # without padding, each size costs a forward and backward pass in every step
_SLOT_COUNTS = (1, 2, 4, 8, 12, 16)  # The largest bounds the memory of a step.
_TOLERANCE = 1e-3  # relative, between the stack's values and the agent's own
_ROW_MEAN_LOSSES = (nn.CrossEntropyLoss, nn.NLLLoss, nn.MSELoss, nn.L1Loss, nn.SmoothL1Loss, nn.HuberLoss)


class StackGroup:
    """Trains, and predicts with, any number of agents that have the signature of `agent`.

    Args:
        agent: An agent that has been reset and has not learned. It is not modified.
        get_inputs: Returns the inputs of all rows of the data set, on a given device.
        run_count: The number of markets.

    Raises:
        Exception: If stacking would not gain, or does not reproduce the agent's own gradients and outputs.
            Besides `UnstackableError`, this can be anything that the module or the loss raises under `vmap`.
    """

    def __init__(self, agent: TorchAgent, get_inputs: Callable[[Any], torch.Tensor], run_count: int) -> None:
        signature = compute_signature(agent)
        self._agent = copy.deepcopy(agent)
        self._inputs = get_inputs(agent.device)
        self._stacks: dict[int, ModuleStack] = {}
        with fork_torch_rng(0, agent.device), warnings.catch_warnings():
            # `vmap` gives this warning if it must loop over the slots.
            warnings.filterwarnings("error", "There is a performance drop")
            for parameter in self._agent.model.parameters():
                if not parameter.any():  # A layer of zeros would hide the other layers from the checks.
                    nn.init.normal_(parameter, std=0.05)
            self._inspect_module()
            # A single run's dropout masks must be those that it has in any other batch.
            if run_count == 1 and not self._has_dropout:
                raise UnstackableError("a single run is faster unstacked")
            stack = self._get_stack(2)
            self._check_outputs(stack)
            for row_count in {agent.batch_size, min(3, agent.batch_size), 1}:
                self._check_gradients(stack, row_count)
        self._agent.model.eval()
        if compute_signature(self._agent) != signature:
            raise UnstackableError("the module or the loss changes its attributes")
        self.list_tensors = stack.list_tensors

    def train(self, jobs: Sequence[Job]) -> list[bool]:
        """Run `jobs`, and return for each whether its weights are still finite."""
        parts = batched(jobs, _SLOT_COUNTS[-1])
        return [is_finite for part in parts for is_finite in self._get_stack(len(part)).train(part)]

    def predict(self, tensors: Sequence[list[torch.Tensor]], row_indices: Sequence[np.ndarray]) -> np.ndarray:
        """Return what `ModuleStack.predict` does, for any number of agents."""
        parts = zip(batched(tensors, _SLOT_COUNTS[-1]), batched(row_indices, _SLOT_COUNTS[-1]))
        return np.concatenate([self._get_stack(len(part)).predict(part, rows) for part, rows in parts])

    def _get_stack(self, agent_count: int) -> ModuleStack:
        """Return the smallest stack for `agent_count` agents."""
        slot_count = next(count for count in _SLOT_COUNTS if count >= agent_count)
        if slot_count not in self._stacks:
            self._stacks[slot_count] = ModuleStack(
                self._agent, self._inputs, slot_count, self._is_padded, self._has_dropout
            )
        return self._stacks[slot_count]

    def _inspect_module(self) -> None:
        """Find whether the module has dropout and whether its batches may be padded."""
        agent = copy.deepcopy(self._agent)
        # The two batches share only their first row.
        batches = self._inputs[self._select_probe_rows(2 * agent.batch_size)].unflatten(0, (2, -1))
        batches[1, 0] = batches[0, 0]
        if not torch.equal(*(agent._call_module(batch)[0] for batch in batches)):
            raise UnstackableError("a prediction depends on the other rows of its batch")

        first_outputs = []
        agent._set_training_mode(agent.batch_size)
        for batch in batches:
            with KeyedDropout(torch.tensor(0, device=agent.device)) as dropout:
                first_outputs.append(agent._call_module(batch)[0])
        self._has_dropout = dropout.mask_count > 0
        has_constant_buffers = all(map(torch.equal, agent.model.buffers(), self._agent.model.buffers()))
        self._is_padded = torch.equal(*first_outputs) and has_constant_buffers and _is_row_mean(agent._loss)
        short_size_count = agent.batch_size // math.gcd(agent.batch_size, agent.retrain_every)
        if not self._is_padded and short_size_count > _MAX_SHORT_BATCH_SIZES:
            raise UnstackableError("the batches have too many different sizes")

    def _check_outputs(self, stack: ModuleStack) -> None:
        """Raise unless `stack` predicts as agents do on one row at a time."""
        agents = self._create_probe_agents()
        rows_by_slot = list(self._select_probe_rows(3 * len(agents)).reshape(-1, 3))
        outputs = stack.predict([stack.list_tensors(agent) for agent in agents], rows_by_slot)
        for agent, rows, actual in zip(agents, rows_by_slot, torch.from_numpy(outputs)):
            agent.model.eval()
            self._check_close([actual], [agent._call_module(row[None]) for row in self._inputs[rows]])

    def _check_gradients(self, stack: ModuleStack, row_count: int) -> None:
        """Raise unless a step of `stack` on `row_count` rows has the agents' own gradients and buffers."""
        agents, stacked_agents = self._create_probe_agents(), self._create_probe_agents()
        n_classes, device = self._agent._samples.n_classes, self._agent.device
        rows = self._select_probe_rows(len(agents) * self._agent.batch_size).reshape(len(agents), 1, -1)
        targets = np.arange(rows.size).reshape(rows.shape) % (n_classes or 2)
        jobs = [
            Job(stack.list_tensors(agent), rows[slot], targets[slot], np.array([row_count]), np.array([slot]))
            for slot, agent in enumerate(stacked_agents)
        ]
        stack.train(jobs)

        for slot, agent in enumerate(agents):
            X = self._inputs[rows[slot, 0, :row_count]]
            y = torch.from_numpy(targets[slot, 0, :row_count]).to(device)
            agent._set_training_mode(row_count)
            with torch.enable_grad(), KeyedDropout(torch.tensor(slot, device=device)):
                agent._compute_gradients(X, y if n_classes else y.to(agent._dtype))
            weights = get_weights(agent)
            gradients = [gradient[slot] for gradient in stack.gradients.values()]
            self._check_close(gradients, [weights[name].grad for name in stack.gradients])
            for actual, expected in zip(stacked_agents[slot].model.buffers(), agent.model.buffers()):
                self._check_close([actual], [expected])

    def _check_close(self, actual: list[Any], expected: list[Any]) -> None:
        """Raise unless the concatenations of the tensors `actual` and `expected` agree up to rounding."""
        actual_vector = torch.cat([tensor.flatten() for tensor in actual]).cpu().double()
        expected_vector = torch.cat([tensor.flatten() for tensor in expected]).cpu().double()
        if not (actual_vector - expected_vector).norm() <= _TOLERANCE * expected_vector.norm() + 1e-6:
            raise UnstackableError("the stack's values differ from the agent's own")

    def _create_probe_agents(self) -> list[TorchAgent]:
        """Return two copies of the agent with different weights."""
        agents = [copy.deepcopy(self._agent) for _ in range(2)]
        for parameter in agents[-1].model.parameters():
            parameter.detach().mul_(0.9)
        return agents

    def _select_probe_rows(self, count: int) -> np.ndarray:
        """Return `count` row indices that are spread over the data set."""
        return np.linspace(0, len(self._inputs) - 1, count).astype(np.int64)


def is_worth_stacking(agent: TorchAgent) -> bool:
    """Return whether stacks support the device and dtype of `agent`, and would train it faster."""
    if agent._dtype not in (torch.float32, torch.float64) or agent.model in agent._frozen_layers:
        return False
    if agent.batch_size > _MAX_BATCH_SIZE:
        return False
    parameters = list(agent.model.parameters())
    if agent.device.type != "cpu" or any(parameter.ndim > 2 for parameter in parameters):  # a convolution
        return False
    return sum(map(torch.numel, parameters)) * agent.batch_size <= _MAX_CPU_WORK


def _is_row_mean(loss: Any) -> bool:
    """Return whether `loss` is known to be the unweighted mean of a loss for each row."""
    return (
        type(loss) in _ROW_MEAN_LOSSES
        and loss.reduction == "mean"
        and getattr(loss, "weight", None) is None
        and getattr(loss, "ignore_index", -1) < 0
    )
