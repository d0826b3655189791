"""A GRU's forward and backward passes over whole sequences, compiled for the CPU. This requires torch.

`torch.nn.GRU` dispatches dozens of operations in each step, which take far longer than their arithmetic
at the sizes of a policy network.
"""

from typing import Any

import numpy as np
import torch
from torch import Tensor, nn

from compete_env._core.jit import kernel
from compete_env._core.matmul import multiply_matrices
from compete_env.training.network import compute_gru_gates

# The indices of the activations that the backward pass needs.
_RESET, _UPDATE, _CANDIDATE, _STATE_TERM = range(4)


def apply_gru(gru: nn.GRU, inputs: Tensor, initial_states: Tensor) -> Tensor:
    """Return the states of the one-layer `gru` for `inputs` by row and step. `initial_states` is constant."""
    if inputs.device.type != "cpu":
        return gru(inputs, initial_states[None])[0]
    input_weights, state_weights, input_bias, state_bias = gru.parameters()
    input_gates = nn.functional.linear(inputs, input_weights, input_bias)
    return _Recurrence.apply(input_gates, state_weights, state_bias, initial_states)


class _Recurrence(torch.autograd.Function):
    """The part of a GRU that depends on its state."""

    @staticmethod
    def forward(
        ctx: Any, input_gates: Tensor, weights: Tensor, bias: Tensor, initial_states: Tensor
    ) -> Tensor:
        row_count, step_count, _ = input_gates.shape
        hidden_size = weights.shape[1]
        states = input_gates.new_empty((row_count, step_count + 1, hidden_size))
        states[:, 0] = initial_states
        activations = input_gates.new_empty((row_count, step_count, 4, hidden_size))
        _run_forward_pass(*map(_to_array, (input_gates, weights.T, bias, states, activations)))
        ctx.save_for_backward(weights, states, activations)
        return states[:, 1:]

    @staticmethod
    def backward(ctx: Any, *output_gradients: Tensor) -> tuple[Tensor, Tensor, Tensor, None]:
        weights, states, activations = ctx.saved_tensors
        input_gate_gradients, state_gate_gradients = states.new_empty(
            (2, *activations.shape[:2], len(weights))
        )
        tensors = (
            *output_gradients,
            weights,
            states,
            activations,
            input_gate_gradients,
            state_gate_gradients,
        )
        _run_backward_pass(*map(_to_array, tensors))
        flat_gradients = state_gate_gradients.flatten(0, 1)
        weight_gradients = flat_gradients.T @ states[:, :-1].flatten(0, 1)
        return input_gate_gradients, weight_gradients, flat_gradients.sum(0), None


def _to_array(tensor: Tensor) -> np.ndarray:
    """Return a C-contiguous array, which shares the memory of a contiguous `tensor`."""
    return tensor.detach().contiguous().numpy()


@kernel(allocates=True)
def _run_forward_pass(
    input_gates: np.ndarray,
    weights: np.ndarray,
    bias: np.ndarray,
    states: np.ndarray,
    activations: np.ndarray,
) -> None:
    """Fill `states` after its first step, and `activations`. `weights` has shape (states, gates)."""
    row_count, step_count, _, hidden_size = activations.shape
    state_gates = np.empty((row_count, len(bias)), np.float32)
    for step in range(step_count):
        multiply_matrices(states[:, step].copy(), weights, state_gates)
        for row in range(row_count):
            for j in range(len(bias)):
                state_gates[row, j] += bias[j]
            for j in range(hidden_size):
                reset, update, candidate = compute_gru_gates(input_gates[row, step], state_gates[row], j)
                states[row, step + 1, j] = candidate + update * (states[row, step, j] - candidate)
                activations[row, step, _RESET, j] = reset
                activations[row, step, _UPDATE, j] = update
                activations[row, step, _CANDIDATE, j] = candidate
                activations[row, step, _STATE_TERM, j] = state_gates[row, 2 * hidden_size + j]


@kernel(allocates=True)
def _run_backward_pass(
    output_gradients: np.ndarray,
    weights: np.ndarray,
    states: np.ndarray,
    activations: np.ndarray,
    input_gate_gradients: np.ndarray,
    state_gate_gradients: np.ndarray,
) -> None:
    """Fill the last two arguments by backpropagation through time. `weights` has shape (gates, states)."""
    row_count, step_count, _, hidden_size = activations.shape
    one = np.float32(1)
    # A state affects the next one directly, and through the gates.
    direct_gradients = np.zeros((row_count, hidden_size), np.float32)
    indirect_gradients = np.zeros((row_count, hidden_size), np.float32)
    for step in range(step_count - 1, -1, -1):
        for row in range(row_count):
            values = activations[row, step]
            input_row, state_row = input_gate_gradients[row, step], state_gate_gradients[row, step]
            for j in range(hidden_size):
                reset, update, candidate = values[_RESET, j], values[_UPDATE, j], values[_CANDIDATE, j]
                gradient = (
                    output_gradients[row, step, j] + direct_gradients[row, j] + indirect_gradients[row, j]
                )
                candidate_gradient = gradient * (one - update) * (one - candidate * candidate)
                update_gradient = gradient * (states[row, step, j] - candidate) * update * (one - update)
                reset_gradient = candidate_gradient * values[_STATE_TERM, j] * reset * (one - reset)
                input_row[j] = state_row[j] = reset_gradient
                input_row[hidden_size + j] = state_row[hidden_size + j] = update_gradient
                input_row[2 * hidden_size + j] = candidate_gradient
                state_row[2 * hidden_size + j] = candidate_gradient * reset
                direct_gradients[row, j] = gradient * update
        multiply_matrices(state_gate_gradients[:, step].copy(), weights, indirect_gradients)
