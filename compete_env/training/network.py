"""The policy network's parameters, and its forward pass without torch.

The network is an encoder layer, an optional GRU, a hidden layer and an output layer. Its outputs are the
parameters of the action distribution, followed by the critic's. A row's outputs do not depend on its batch.
"""

from typing import NamedTuple

import numpy as np

from compete_env._core.jit import kernel
from compete_env._core.matmul import LANES, multiply_matrices, pad_width

type Parameters = dict[str, np.ndarray]

N_CRITIC_OUTPUTS = 2
_BLOCK_ROWS = 96  # The activations of this many rows stay in the cache between layers.


def get_parameter_shapes(
    n_inputs: int, n_action_outputs: int, hidden_size: int, recurrent: bool
) -> dict[str, tuple[int, ...]]:
    """Return the shape of each parameter, by its name in the `state_dict` of `ppo.ActorCritic`."""
    if hidden_size % LANES:  # One layer's padded outputs are the next layer's inputs.
        raise ValueError(f"hidden_size must be a multiple of {LANES}, got {hidden_size}")
    n_outputs = n_action_outputs + N_CRITIC_OUTPUTS
    shapes = {
        "observation_mean": (n_inputs,),
        "observation_std": (n_inputs,),
        "encoder.weight": (hidden_size, n_inputs),
        "encoder.bias": (hidden_size,),
        "hidden.weight": (hidden_size, hidden_size * (1 + recurrent)),
        "hidden.bias": (hidden_size,),
        "output.weight": (n_outputs, hidden_size),
        "output.bias": (n_outputs,),
    }
    if recurrent:
        for source in ("ih", "hh"):
            shapes[f"gru.weight_{source}_l0"] = (3 * hidden_size, hidden_size)
            shapes[f"gru.bias_{source}_l0"] = (3 * hidden_size,)
    return shapes


def initialize_parameters(
    n_inputs: int, n_action_outputs: int, hidden_size: int, recurrent: bool, rng: np.random.Generator
) -> Parameters:
    """Draw initial parameters. The output layer is zero, so that the first policy is uniform."""
    parameters = {}
    for name, shape in get_parameter_shapes(n_inputs, n_action_outputs, hidden_size, recurrent).items():
        is_random = "weight" in name and name != "output.weight"
        values = rng.normal(0, shape[-1] ** -0.5, shape) if is_random else np.zeros(shape)
        parameters[name] = values.astype(np.float32)
    parameters["observation_std"][:] = 1
    return parameters


class _Layer(NamedTuple):
    """An affine layer, with `weights` of shape (inputs, padded outputs)."""

    weights: np.ndarray
    bias: np.ndarray


class Network(NamedTuple):
    """The parameters in the layout of the kernels. The GRU's layers are empty if there is no GRU."""

    observation_mean: np.ndarray
    observation_std: np.ndarray
    encoder: _Layer
    gru_input: _Layer
    gru_state: _Layer
    hidden: _Layer
    output: _Layer

    @classmethod
    def from_parameters(cls, parameters: Parameters) -> "Network":
        """Copy `parameters`, which must have the shapes of `get_parameter_shapes`."""

        def create_layer(name_format: str) -> _Layer:
            weights = parameters.get(name_format.format("weight"), np.empty((0, 0)))
            bias = parameters.get(name_format.format("bias"), np.empty(0))
            padded_weights = np.zeros((weights.shape[1], pad_width(len(weights))), np.float32)
            padded_weights[:, : len(weights)] = weights.T
            return _Layer(padded_weights, np.array(bias, np.float32))

        return cls(
            np.array(parameters["observation_mean"], np.float32),
            np.array(parameters["observation_std"], np.float32),
            *map(create_layer, ("encoder.{}", "gru.{}_ih_l0", "gru.{}_hh_l0", "hidden.{}", "output.{}")),
        )

    def create_hidden_states(self, row_count: int) -> np.ndarray:
        """Return the GRU's initial state for `row_count` rows. Without a GRU it has no columns."""
        return np.zeros((row_count, len(self.gru_state.weights)), np.float32)

    def compute_outputs(self, observations: np.ndarray, hidden_states: np.ndarray) -> np.ndarray:
        """Return the outputs for the rows of `observations`, and update `hidden_states` in place."""
        outputs = np.empty((len(observations), len(self.output.bias)), np.float32)
        _run_network(self, np.ascontiguousarray(observations, np.float32), hidden_states, outputs)
        return outputs


@kernel(allocates=True, nogil=True)
def _run_network(
    network: Network, observations: np.ndarray, hidden_states: np.ndarray, outputs: np.ndarray
) -> None:
    """Write the network's `outputs` for `observations`, and update `hidden_states`."""
    for start in range(0, len(observations), _BLOCK_ROWS):
        stop = start + _BLOCK_ROWS
        inputs = observations[start:stop].copy()
        for row in range(len(inputs)):
            for j in range(inputs.shape[1]):
                inputs[row, j] = (inputs[row, j] - network.observation_mean[j]) / network.observation_std[j]
        features = _apply_layer(network.encoder, inputs, np.float32(0))
        if hidden_states.shape[1]:
            features = _apply_gru(network, features, hidden_states[start:stop])
        features = _apply_layer(network.hidden, features, np.float32(0))
        padded_outputs = _apply_layer(network.output, features, np.float32(-np.inf))
        for row in range(len(inputs)):
            for j in range(outputs.shape[1]):
                outputs[start + row, j] = padded_outputs[row, j]


@kernel(allocates=True)
def _apply_layer(layer: _Layer, inputs: np.ndarray, minimum: np.float32) -> np.ndarray:
    """Return the padded outputs of `layer`, clipped below at `minimum`, which is 0 for a ReLU."""
    outputs = np.empty((len(inputs), layer.weights.shape[1]), np.float32)
    multiply_matrices(inputs, layer.weights, outputs)
    bias = layer.bias
    for row in range(len(inputs)):
        for j in range(len(bias)):
            value = outputs[row, j] + bias[j]
            outputs[row, j] = minimum if value < minimum else value
    return outputs


@kernel(allocates=True)
def _apply_gru(network: Network, inputs: np.ndarray, states: np.ndarray) -> np.ndarray:
    """Update `states` as `torch.nn.GRU` does, and return the concatenation of `inputs` and the new states."""
    input_gates = _apply_layer(network.gru_input, inputs, np.float32(-np.inf))
    state_gates = _apply_layer(network.gru_state, states, np.float32(-np.inf))
    hidden_size = states.shape[1]
    features = np.empty((len(inputs), 2 * hidden_size), np.float32)
    for row in range(len(inputs)):
        for j in range(hidden_size):
            _, update, candidate = compute_gru_gates(input_gates[row], state_gates[row], j)
            states[row, j] = candidate + update * (states[row, j] - candidate)
            features[row, j] = inputs[row, j]
            features[row, hidden_size + j] = states[row, j]
    return features


@kernel(inline=True)
def compute_gru_gates(
    input_gates: np.ndarray, state_gates: np.ndarray, index: int
) -> tuple[np.float32, np.float32, np.float32]:
    """Return the reset gate, the update gate and the candidate state of the unit `index` in one row."""
    hidden_size = len(input_gates) // 3
    update_index, candidate_index = index + hidden_size, index + 2 * hidden_size
    reset = _compute_sigmoid(input_gates[index] + state_gates[index])
    update = _compute_sigmoid(input_gates[update_index] + state_gates[update_index])
    activation = input_gates[candidate_index] + reset * state_gates[candidate_index]
    sigmoid = _compute_sigmoid(activation + activation)
    return reset, update, sigmoid + sigmoid - np.float32(1)  # This is tanh, but faster.


@kernel(inline=True)
def _compute_sigmoid(value: np.float32) -> np.float32:
    return np.float32(1) / (np.float32(1) + np.exp(-value))
