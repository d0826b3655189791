"""The policy that training returns."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np
from gymnasium.spaces import Box, Space

from compete_env.training.distributions import create_distribution
from compete_env.training.network import Network, Parameters, get_parameter_shapes

if TYPE_CHECKING:
    import pandas as pd


class TrainedPolicy:
    """A neural network policy from `train_policy` or `load_policy`. It acts without torch.

    Attributes:
        supported_env_id: The ID of the only environment in which the policy can play.
        observation_space: The observation space of its training. An environment with another rejects it.
        action_space: The action space of its training. An environment with another rejects it.
        parameters: The network's arrays by name. Changing them does not change the policy.
        recurrent: Whether the network has a GRU.
        deterministic: Whether it takes its most probable action. If False, it samples from the episode's
            seed. The attribute may be assigned.
        history: The learning curve, a frame with a row for each batch of training episodes. `steps` is the
            total so far, and `episodes` is the batch's size. `mean_return` and `return_std` are the mean and
            the standard deviation, over those episodes, of the trained seats' mean return with sampled
            actions. `user_surplus` is the users' mean surplus, and `served` the fraction that was served.
    """

    def __init__(
        self,
        *,
        supported_env_id: str,
        observation_space: Box,
        action_space: Space[Any],
        parameters: Parameters,
        deterministic: bool,
        history: pd.DataFrame,
    ) -> None:
        self.supported_env_id = supported_env_id
        self.observation_space = observation_space
        self.action_space = action_space
        self.parameters = parameters
        self.recurrent = "gru.weight_ih_l0" in parameters
        self.deterministic = deterministic
        self.history = history
        self._distribution = create_distribution(action_space)
        shapes = {name: values.shape for name, values in parameters.items()}
        (n_inputs,) = observation_space.shape
        hidden_size = len(parameters["hidden.bias"])
        expected_shapes = get_parameter_shapes(
            n_inputs, self._distribution.n_outputs, hidden_size, self.recurrent
        )
        if shapes != expected_shapes:
            raise ValueError(f"parameters must have the shapes {expected_shapes}, got {shapes}")
        self._network = Network.from_parameters(parameters)

    @property
    def uses_uniform_samples(self) -> bool:
        """Whether `act` reads its `uniform_samples`."""
        return not self.deterministic

    def new_memory(self, n_markets: int) -> np.ndarray:
        """Create the memory for `act` at the start of an episode.

        Args:
            n_markets: The number of markets, which is the number of observations in each call of `act`.

        Returns:
            The GRU's initial state, with a row for each market. Without a GRU it has no columns.
        """
        return self._network.create_hidden_states(n_markets)

    def act(
        self,
        observations: np.ndarray,
        memory: np.ndarray | None = None,
        *,
        uniform_samples: np.ndarray | None = None,
        action_masks: np.ndarray | None = None,
    ) -> np.ndarray:
        """Compute an action for each observation.

        Args:
            observations: An array whose last axis is one observation.
            memory: The array from `new_memory`, which is updated. If None, every row starts an episode.
            uniform_samples: A sample in [0, 1) for each observation, which determines its stochastic action.
                An environment supplies them. If None, the action is the most probable one.
            action_masks: The environment's masks for these observations. If None, all actions are available.

        Returns:
            The actions, with the leading axes of `observations`.

        Raises:
            ValueError: If an argument has the wrong shape.
        """
        shape = np.shape(observations)
        batch_shape = shape[:-1]
        _check_shape("observations", observations, (*batch_shape, *self.observation_space.shape))
        rows = np.reshape(observations, (-1, shape[-1]))
        hidden_states = self.new_memory(len(rows))
        if memory is not None:
            _check_shape("memory", memory, hidden_states.shape)
            hidden_states = memory
        if self.deterministic or uniform_samples is None:
            uniform_samples = None
        else:
            _check_shape("uniform_samples", uniform_samples, batch_shape)
            uniform_samples = np.array(uniform_samples, np.float64).ravel()
        if action_masks is not None:
            _check_shape("action_masks", action_masks, (*batch_shape, self._distribution.n_outputs))
            action_masks = np.array(action_masks, bool, order="C").reshape(len(rows), -1)
        outputs = self._network.compute_outputs(rows, hidden_states)
        samples, _ = self._distribution.draw_samples(outputs, uniform_samples, action_masks)
        actions = self._distribution.decode_samples(samples)
        return actions.reshape(batch_shape + actions.shape[1:])

    def __repr__(self) -> str:
        return (
            f"TrainedPolicy({self.supported_env_id!r}, recurrent={self.recurrent}, "
            f"deterministic={self.deterministic})"
        )


def _check_shape(name: str, array: np.ndarray, expected_shape: tuple[int, ...]) -> None:
    """Raise a ValueError unless `array` has `expected_shape`, which the kernels do not check."""
    if np.shape(array) != expected_shape:
        raise ValueError(f"{name} must have shape {expected_shape}, got {np.shape(array)}")
