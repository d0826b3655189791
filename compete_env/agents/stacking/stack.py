"""The weights and optimizer states of several `TorchAgent`s, stacked along a leading axis of slots."""

import copy
import math
from collections import defaultdict
from collections.abc import Sequence
from contextlib import nullcontext
from typing import Any

import numpy as np
import torch
from torch.func import functional_call, vmap

from compete_env.agents.adapters.torch import TorchAgent
from compete_env.agents.stacking.batch import Job
from compete_env.agents.stacking.dropout import KeyedDropout

_ALIGNMENT = 32  # elements; the rounding of BLAS can depend on the alignment of a slot
_PREDICTION_ROWS = 64  # for each slot and forward pass
_FUSED_OPTIMIZERS = (torch.optim.SGD, torch.optim.Adam, torch.optim.AdamW)


class ModuleStack:
    """A workspace into which agents with one signature are copied, to train or predict in parallel.

    Args:
        agent: An untrained agent with that signature, whose module and loss the stack may use as it needs.
        inputs: The inputs of all rows of the data set.
        slot_count: The number of agents that the stack holds.
        is_padded: Whether a short batch may be padded with rows of zero weight. Otherwise a step has a
            forward and backward pass for each batch size that occurs in it.
        has_dropout: Whether the module calls dropout functions.
    """

    def __init__(
        self, agent: TorchAgent, inputs: torch.Tensor, slot_count: int, is_padded: bool, has_dropout: bool
    ) -> None:
        self._agent = agent
        self._inputs = inputs
        self._slot_count = slot_count
        self._is_padded = is_padded
        self._has_dropout = has_dropout
        self._loss = copy.copy(agent._loss) if is_padded else agent._loss
        if is_padded:
            self._loss.reduction = "none"

        self.weights = {
            name: torch.stack([tensor.detach()] * slot_count) for name, tensor in get_weights(agent).items()
        }
        self.gradients: dict[str, torch.Tensor] = {}
        self._weight_names = _map_weight_names(agent)
        self._buffer_names = [name for name, _ in agent.model.named_buffers()]
        self._create_optimizer()

        # For each slot: the batch's row indices, then its row count and its dropout key.
        self._batch = torch.ones(slot_count, agent.batch_size + 2, dtype=torch.int64, device=inputs.device)
        target_dtype = torch.int64 if agent._samples.n_classes else agent._dtype
        self._targets = torch.zeros(slot_count, agent.batch_size, dtype=target_dtype, device=inputs.device)

    def list_tensors(self, agent: TorchAgent) -> list[torch.Tensor]:
        """Return the weights and the optimizer state of `agent`, after creating any state that it lacks."""
        weights = get_weights(agent)
        tensors = [tensor.detach() for tensor in weights.values()]
        for name, group_index, key, is_scalar in self._state_entries:
            group = agent._optimizer.param_groups[group_index]
            state = agent._optimizer.state[weights[name]]
            value = {"mu_product": 1.0, "sum": group.get("initial_accumulator_value")}.get(key, 0.0)
            if key not in state and is_scalar:
                state[key] = torch.tensor(value)
            elif key not in state:
                state[key] = torch.full_like(weights[name], value)
            tensors.append(state[key])
        return tensors

    def train(self, jobs: Sequence[Job]) -> list[bool]:
        """Run at most `slot_count` `jobs`, and return for each whether its weights are still finite."""
        step_counts = [len(job.row_counts) for job in jobs]
        step_count = max(step_counts)
        # Spare slots duplicate a job, and a job that has ended repeats its batches. Both are discarded.
        slot_jobs = self._fill_slots(jobs)
        batches = np.empty((step_count, *self._batch.shape), np.int64)
        targets = np.empty((step_count, *self._targets.shape))
        for slot, job in enumerate(slot_jobs):
            steps = np.arange(step_count) % len(job.row_counts)
            batches[:, slot] = np.column_stack([job.row_indices, job.row_counts, job.dropout_keys])[steps]
            targets[:, slot] = job.targets[steps]
        device_batches = torch.from_numpy(batches).to(self._batch)
        device_targets = torch.from_numpy(targets).to(self._targets)
        slots_by_last_step = defaultdict(list)
        for slot, count in enumerate(step_counts):
            slots_by_last_step[count - 1].append(slot)

        _copy_tensors(self._slot_tensors, [job.tensors for job in slot_jobs])
        is_finite: dict[int, Any] = {}
        for step, row_counts in enumerate(batches[:, :, -2].tolist()):
            self._batch.copy_(device_batches[step])
            self._targets.copy_(device_targets[step])
            for row_count in {self._agent.batch_size} if self._is_padded else set(row_counts):
                self._compute_gradients(row_count)
            self._optimizer.step()
            if slots := slots_by_last_step.get(step):
                _copy_tensors([jobs[slot].tensors for slot in slots], [self._slot_tensors[s] for s in slots])
                is_finite[step] = sum((vectors * 0).sum(1) for vectors in self._vectors) == 0
        finite_slots = {step: flags.tolist() for step, flags in is_finite.items()}
        return [finite_slots[count - 1][slot] for slot, count in enumerate(step_counts)]

    @torch.no_grad()
    def predict(self, tensors: Sequence[list[torch.Tensor]], row_indices: Sequence[np.ndarray]) -> np.ndarray:
        """Return float64 outputs by agent and row, given each agent's `tensors` and as many `row_indices`."""
        _copy_tensors(self._slot_tensors, [each[: len(self.weights)] for each in self._fill_slots(tensors)])
        self._agent.model.eval()
        rows = torch.from_numpy(np.stack(self._fill_slots(row_indices))).to(self._batch)
        forward = vmap(self._call_module)
        # Predictions should need no more memory than a gradient step does.
        parts = rows.split(min(_PREDICTION_ROWS, 4 * self._agent.batch_size), dim=1)
        outputs = [forward(self.weights, self._inputs[part]) for part in parts]
        return torch.cat(outputs, dim=1)[: len(tensors)].cpu().double().numpy()

    def _create_optimizer(self) -> None:
        """Create an optimizer of the agent's class, with one parameter vector for each slot and group.

        Each vector has its own step count, as agents that are at different points of their training require.
        """
        optimizer = self._agent._optimizer
        is_fused = type(optimizer) in _FUSED_OPTIMIZERS
        names = {parameter: name for name, parameter in self._agent.model.named_parameters()}
        self._vectors: list[torch.Tensor] = []
        groups, segments = [], []
        for group_index, group in enumerate(optimizer.param_groups):
            parameters = [parameter for parameter in group["params"] if parameter.requires_grad]
            if not parameters:
                continue
            width = _ALIGNMENT * math.ceil(sum(map(torch.numel, parameters)) / _ALIGNMENT)
            vectors, gradients = parameters[0].new_zeros(2, self._slot_count, width)
            slot_vectors = vectors.unbind()
            for vector, gradient in zip(slot_vectors, gradients):
                vector.grad = gradient
            start = 0
            for parameter in parameters:
                name, columns = names[parameter], slice(start, start + parameter.numel())
                shape = self.weights[name].shape
                weight = vectors[:, columns].view(shape).copy_(self.weights[name])
                self.weights[name] = weight.detach().requires_grad_()
                self.gradients[name] = gradients[:, columns].view(shape)
                segments.append((name, group_index, slot_vectors, columns))
                start = columns.stop
            options = {"params": slot_vectors, "fused": is_fused, "foreach": not is_fused}
            groups.append(
                {key: options.get(key, value) for key, value in group.items() if key != "param_names"}
            )
            self._vectors.append(vectors)

        self._optimizer = type(optimizer)(groups)
        self._optimizer.step()  # creates the state

        columns_of_tensors: list[Any] = [weight.detach().unbind() for weight in self.weights.values()]
        self._state_entries = []
        for name, group_index, slot_vectors, columns in segments:
            shape = self.weights[name].shape[1:]
            for key, value in self._optimizer.state[slot_vectors[0]].items():
                states = [self._optimizer.state[vector][key] for vector in slot_vectors]
                columns_of_tensors.append([s[columns].view(shape) for s in states] if value.ndim else states)
                self._state_entries.append((name, group_index, key, value.ndim == 0))
        self._slot_tensors = list(zip(*columns_of_tensors))

    @torch.enable_grad()
    def _compute_gradients(self, row_count: int) -> None:
        """Set the gradients and buffers of the slots whose (padded) batches have `row_count` rows."""
        agent = self._agent
        row_counts, dropout_keys = self._batch[:, -2], self._batch[:, -1]
        targets = self._targets[:, :row_count]
        buffers = {} if self._is_padded else {name: self.weights[name].clone() for name in self._buffer_names}
        agent._set_training_mode(row_count)
        inputs = self._inputs[self._batch[:, :row_count]]
        outputs = vmap(self._call_module)(self.weights | buffers, inputs, dropout_keys)
        if not agent._samples.n_classes:
            outputs = outputs[..., 0]
        if self._is_padded:
            row_losses = self._loss(outputs.flatten(0, 1), targets.flatten()).view_as(targets)
            is_real = torch.arange(row_count, device=inputs.device) < row_counts[:, None]
            losses = row_losses * (is_real.to(row_losses.dtype) / row_counts[:, None])
        else:
            losses = vmap(self._loss)(outputs, targets)
        gradients = torch.autograd.grad(losses.sum(), [self.weights[name] for name in self.gradients])

        destinations = [*self.gradients.values(), *(self.weights[name] for name in buffers)]
        for destination, value in zip(destinations, [*gradients, *buffers.values()]):
            if not self._is_padded:
                is_selected = (row_counts == row_count).view(-1, *[1] * (value.ndim - 1))
                value = torch.where(is_selected, value, destination)
            destination.copy_(value.detach())

    def _call_module(self, weights: dict[str, Any], inputs: Any, dropout_key: Any = None) -> torch.Tensor:
        """Return one slot's outputs. Without `dropout_key`, `vmap` rejects every random operation."""
        tensors = {path: weights[name] for path, name in self._weight_names.items()}
        uses_dropout = self._has_dropout and dropout_key is not None
        with KeyedDropout(dropout_key) if uses_dropout else nullcontext():
            outputs = functional_call(
                self._agent.model, tensors, inputs.to(self._agent._input_dtype), tie_weights=False
            )
        return self._agent._validate_outputs(outputs, len(inputs))

    def _fill_slots[T](self, items: Sequence[T]) -> list[T]:
        """Return `items`, extended to one for each slot with repeats of the first."""
        return [*items, *[items[0]] * (self._slot_count - len(items))]


def get_weights(agent: TorchAgent) -> dict[str, torch.Tensor]:
    """Return the parameters and buffers of the module of `agent`, by name."""
    return dict(agent.model.named_parameters()) | dict(agent.model.named_buffers())


def _map_weight_names(agent: TorchAgent) -> dict[str, str]:
    """Return, by the path of each parameter and buffer attribute of `agent`, its name in `get_weights`.

    A tied weight has several paths. A reused layer has one, or `functional_call` would not restore it.
    """
    names = {tensor: name for name, tensor in get_weights(agent).items()}
    return {
        path: names[tensor]
        for prefix, layer in agent.model.named_modules()
        for list_members in (layer.named_parameters, layer.named_buffers)
        for path, tensor in list_members(prefix, recurse=False, remove_duplicate=False)
    }


def _copy_tensors(destinations: Sequence[Sequence[Any]], sources: Sequence[Sequence[Any]]) -> None:
    """Copy `sources[i][j]` to `destinations[i][j]`, with one call for each j."""
    for destination_column, source_column in zip(zip(*destinations), zip(*sources)):
        torch._foreach_copy_(destination_column, source_column)
