"""The adapter that makes a trained model or a function a policy."""

import copy
import sys
from typing import Any, Self

import numpy as np

from compete_env.agents.adapters.common import inherits_from
from compete_env.envs.players.sb3_model import is_maskable, sample_actions


class Policy:
    """An adapter that makes a Stable-Baselines3 model, a TorchRL actor or a function a policy.

    A policy plays a seat in `play`, `payoffs` or `rivals`. It is shared and not copied, so a rival that is
    being trained uses its current weights. An environment rejects a model that was trained with other spaces.
    An object whose `act(observations)` returns a batch of actions is already a policy, and needs no adapter.
    Its `act` may also take the `memory`, `uniform_samples` and `action_masks` of `Policy.act`.

    A Stable-Baselines3 model acts as it does in `evaluate_policy`.

    - Its `VecNormalize` applies. If it was loaded without its normalizer, it requires `normalizer`.
    - A `MaskablePPO` receives its seat's action masks.
    - A recurrent model has a state for each seat and market, which is cleared in each episode.
    - It is rejected if it is behind a wrapper that may change observations, actions or masks, or skip steps.
      That includes a custom wrapper that overrides `step` or `reset`. If the wrapper only logs or changes
      rewards, pass `normalizer` to accept it.
    - A saved model does not record such a wrapper, and a DQN that was loaded with `env=` does not record its
      normalizer. These cases cannot be detected, so you must apply that preprocessing yourself.

    A TorchRL actor is a `TensorDictModule` that writes `("agents", "action")`. It runs in evaluation mode on
    its seat's observation and action mask.

    - If it has shared parameters, or was trained in one seat, it can play any seat.
    - If it has parameters for each seat, it plays only those seats, each with its own parameters. If rivals
      held some seats in training, it requires `env`.
    - If it is recurrent, it has a state for each seat and market, and `is_init` is set. The initial state is
      the constant of the `TensorDictPrimer` in `env`.
    - An `ObservationNorm` or a `VecNormV2(reduce_batch_dims=True)` in `env` applies, with its statistics at
      the start of the episode. Transforms of rewards, such as `RewardSum`, are ignored. Other transforms of
      its inputs or actions, such as `CatFrames` or `FrameSkipTransform`, are rejected.
    - It is rejected if it reads "state" or the observations of other seats, since a seat has neither.
    - With `deterministic=False`, it may draw categorical, normal and uniform samples. Other randomness, such
      as that of `EGreedyModule`, is rejected.

    Args:
        model: A Stable-Baselines3 model, a TorchRL actor for `make_torchrl_env`, or a function from one
            observation to one action.
        deterministic: Whether the model takes its most probable action. If False, the action is sampled from
            its market's seed. It then depends neither on the other markets of a vector nor on the global
            generators of torch and NumPy.
        normalizer: The `VecNormalize` that the model was trained with, or False to use none. By default it is
            found in the model's environment.
        env: The environment that a TorchRL actor was trained in. An actor does not record its transforms, so
            pass it if there were any. Its spaces, seats and price levels are then also checked.

    Attributes:
        observation_space: The observation space that the model was trained with, or None if it is unknown.
        action_space: The action space that the model was trained with, or None if it is unknown.

    Raises:
        TypeError: If `model`, `normalizer` or `env` has an unsupported type.
        ValueError: If the model's inputs or preprocessing cannot be reproduced, if `deterministic` is False
            for a function, or if `env` is set for a model that is not a TorchRL actor.

    Example:
        >>> import compete_env as ce
        >>> policy = ce.Policy(lambda observation: 1)  # Action 1 enters.
        >>> env = ce.strategy_env(n_agents=2, max_cycles=100)
        >>> ce.play(env, [policy, ce.baselines.Never()], seed=0).rewards.tolist()
        [75.0, 0.0]
    """

    is_adapter = True

    def __init__(
        self, model: Any, *, deterministic: bool = True, normalizer: Any = None, env: Any = None
    ) -> None:
        is_actor = inherits_from(model, "tensordict", "TensorDictModuleBase")
        if not (hasattr(model, "predict") or callable(model)):
            raise TypeError(
                f"model must be a Stable-Baselines3 model, a TorchRL actor or a function, got {model!r}"
            )
        if not (deterministic or is_actor or hasattr(model, "predict")):
            raise ValueError(
                "deterministic=False requires a Stable-Baselines3 model or a TorchRL actor, got the function "
                f"{model!r}: write a policy with act(observations, uniform_samples) instead"
            )
        if normalizer not in (None, False) and not hasattr(normalizer, "normalize_obs"):
            raise TypeError(f"normalizer must be a VecNormalize or False, got {normalizer!r}")
        if env is not None and not is_actor:
            raise ValueError(f"env= applies only to a TorchRL actor, got the model {model!r}")
        self.model = model
        self.deterministic = deterministic
        self._normalizer = _find_normalizer(model) if normalizer is None else normalizer
        self._actor = None
        self._seat_actor: Any = None
        if is_actor:
            from compete_env.envs.players.torchrl_actor import TorchRLActor

            self._actor = TorchRLActor(model, env)
        self.observation_space = getattr(self._actor or model, "observation_space", None)
        self.action_space = getattr(self._actor or model, "action_space", None)
        self.uses_action_masks = self._actor.uses_action_masks if self._actor else is_maskable(model)

    @property
    def uses_uniform_samples(self) -> bool:
        """Whether `act` reads its `uniform_samples`.

        :meta private:
        """
        return not self.deterministic

    def bind_seat(self, seat: int | None, seat_count: int, observation_size: int, mask_size: int) -> Self:
        """Return this policy for one seat and episode. Only a TorchRL actor depends on its seat.

        Args:
            seat: The seat index, or None if unknown.
            seat_count: The number of seats in the market.
            observation_size: The number of values in an observation.
            mask_size: The number of values in an action mask.

        Raises:
            ValueError: If the actor cannot play that seat from the seat's own observations.

        :meta private:
        """
        if self._actor is None:
            return self
        from compete_env.envs.players.torchrl_actor import SeatActor

        policy = copy.copy(self)
        policy._seat_actor = SeatActor(
            self._actor, self.deterministic, seat, seat_count, observation_size, mask_size
        )
        return policy

    def new_memory(self, n_markets: int) -> dict[str, Any]:
        """Create the memory of one seat. An environment calls it at the start of each episode.

        Args:
            n_markets: The number of markets in which this policy plays the seat.

        Returns:
            An empty dict, in which `act` stores a recurrent model's state.
        """
        return {}

    def act(
        self,
        observations: np.ndarray,
        memory: dict[str, Any] | None = None,
        *,
        uniform_samples: np.ndarray | None = None,
        action_masks: np.ndarray | None = None,
    ) -> Any:
        """Compute an action for each observation.

        Args:
            observations: A batch of observations.
            memory: The dict from `new_memory`, which is updated. If None, each observation starts an episode.
            uniform_samples: A sample in [0, 1) for each observation, which determines its stochastic action.
                An environment always supplies them. If None, the model uses its own source of randomness.
            action_masks: The available actions for each observation, for a model that takes masks. An
                environment always supplies them. If None, every action is available.

        Returns:
            A batch of actions.
        """
        if self._normalizer:
            observations = self._normalizer.normalize_obs(observations)
        if self._actor:
            # A mask with one value broadcasts to any number of actions.
            mask_size = 1 if action_masks is None else action_masks.shape[-1]
            seat_actor = (
                self._seat_actor or self.bind_seat(None, 1, observations.shape[-1], mask_size)._seat_actor
            )
            memory = {} if memory is None else memory
            return seat_actor.compute_actions(observations, memory, uniform_samples, action_masks)
        if not hasattr(self.model, "predict"):
            return [self.model(observation) for observation in observations]
        options = dict(memory or {})
        if self.uses_action_masks:
            options["action_masks"] = action_masks
        if self.deterministic or uniform_samples is None:
            actions, state = self.model.predict(observations, deterministic=self.deterministic, **options)
        else:
            actions, state = sample_actions(self.model, observations, uniform_samples, options)
        if memory is not None and state is not None:
            memory["state"] = state
        return actions

    def __repr__(self) -> str:
        name = getattr(self.model, "__name__", type(self.model).__name__)
        return f"Policy({name}{'' if self.deterministic else ', deterministic=False'})"

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self


def _find_normalizer(model: Any) -> Any:
    """Return the `VecNormalize` of `model` or None. Raise a ValueError if its preprocessing is unknown."""
    if "stable_baselines3" not in sys.modules:  # Then `model` is not from it, and the import is slow.
        return None
    from compete_env.envs.players.sb3_wrappers import find_normalizer

    return find_normalizer(model)
