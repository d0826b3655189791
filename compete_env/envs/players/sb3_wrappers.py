"""Inspects the wrappers that a Stable-Baselines3 model was trained behind. It requires the `rl` extra."""

import copy
import re
from typing import Any

import numpy as np
from stable_baselines3.common.base_class import BaseAlgorithm
from stable_baselines3.common.policies import BasePolicy
from stable_baselines3.common.vec_env import SubprocVecEnv, VecNormalize

from compete_env.agents.adapters.common import inherits_from
from compete_env.envs.players.sb3_model import is_maskable

# The classes whose methods pass every observation and action on, one for each step. They are identified by
# name, since SuperSuit is not a dependency and a subprocess reports only names.
_PASS_THROUGH_CLASSES = {
    "compete_env": {"GuardedAECEnv", "MarketAECEnv"},
    "gymnasium": {
        *("Wrapper", "RewardWrapper", "NormalizeReward", "TransformReward", "ClipReward", "TimeLimit"),
        *("Autoreset", "OrderEnforcing", "PassiveEnvChecker", "RecordEpisodeStatistics"),
        *("RenderCollection", "RecordVideo", "HumanRendering"),
    },
    "pettingzoo": {
        *("BaseWrapper", "BaseParallelWrapper", "OrderEnforcingWrapper", "AssertOutOfBoundsWrapper"),
        *("aec_to_parallel_wrapper", "parallel_to_aec_wrapper", "turn_based_aec_to_parallel_wrapper"),
    },
    "stable_baselines3": {
        *("VecEnv", "DummyVecEnv", "VecEnvWrapper", "Monitor", "VecMonitor", "VecCheckNan"),
        "VecVideoRecorder",
    },
    "supersuit": {
        *("SB3VecEnvWrapper", "ConcatVecEnv", "MarkovVectorEnv", "SingleVecEnv", "black_death_par"),
        *("aec_reward_lambda", "gym_reward_lambda"),
    },
}
_EPISODE_METHODS = ("reset", "step", "step_async", "step_wait", "observe")
_MASK_CHECK_STEPS = 2000
_OVERRIDE_REMEDY = "pass normalizer= (the model's VecNormalize, or False)"


def find_normalizer(model: Any) -> VecNormalize | None:
    """Return the `VecNormalize` that `model` was trained with, or None.

    Raises:
        ValueError: If `Policy` cannot reproduce how the model's environment treats observations, actions
            or action masks.
    """
    if isinstance(model, BasePolicy):
        raise ValueError(
            f"model is a {type(model).__name__}, which does not record its normalizer: pass the algorithm "
            "that owns it, or normalizer="
        )
    if not isinstance(model, BaseAlgorithm):
        return None
    normalizer = None
    env: Any = model.env
    while env is not None and (wrapped_env := _get_wrapped_env(env)) is not None:
        if normalizer is None and isinstance(env, VecNormalize):
            normalizer = env
        elif not _is_pass_through_wrapper(env):
            raise _make_wrapper_error(type(env).__name__)
        elif is_maskable(model) and hasattr(type(env), "action_masks"):
            _check_action_masks(env)
        env = wrapped_env
    if isinstance(env, SubprocVecEnv) and not env.closed:
        _check_subprocess_wrappers(env)
    if normalizer is None and _has_normalized_observations(model):
        raise ValueError(
            "model was trained on normalized observations, but its environment has no VecNormalize: "
            "pass Policy(model, normalizer=VecNormalize.load(...)), or normalizer=False to use none"
        )
    return normalizer


def _get_wrapped_env(env: Any) -> Any:
    """Return the environment that `env` wraps, its first sub-environment, or None."""
    attributes = vars(env)
    wrapped_envs = [attributes[name] for name in ("venv", "env", "par_env", "aec_env") if name in attributes]
    return next(iter(wrapped_envs or attributes.get("envs") or attributes.get("vec_envs", ())), None)


def _is_pass_through_wrapper(wrapper: Any) -> bool:
    """Return whether `wrapper` inherits every method that runs an episode from a pass-through class."""
    for method_name in _EPISODE_METHODS:
        owner = next((cls for cls in type(wrapper).__mro__ if method_name in vars(cls)), None)
        if owner and owner.__name__ not in _PASS_THROUGH_CLASSES.get(owner.__module__.partition(".")[0], ()):
            return False
    return True


def _check_subprocess_wrappers(envs: SubprocVecEnv) -> None:
    """Raise a ValueError unless the first of `envs` has only pass-through wrappers."""
    (description,) = envs.env_method("__repr__", indices=0)  # Such as <Monitor<GymnasiumEnv<id>>>.
    for name in re.findall(r"<(\w+)", description.partition("<GymnasiumEnv")[0]):
        if not any(name in names for names in _PASS_THROUGH_CLASSES.values()):
            raise _make_wrapper_error(name)


def _check_action_masks(wrapper: Any) -> None:
    """Raise a ValueError if the masks of `wrapper` differ from the game's in random play of a copy."""
    if not inherits_from(wrapper.unwrapped, "compete_env", "GymnasiumEnv"):
        raise _make_wrapper_error(type(wrapper).__name__)
    wrapper = copy.copy(wrapper)
    wrapper.env = env = copy.deepcopy(wrapper.unwrapped)
    env.reset(seed=0)
    env.action_space.seed(0)
    for _ in range(_MASK_CHECK_STEPS):
        if not np.array_equal(np.ravel(wrapper.action_masks()), env.action_masks()):
            raise ValueError(
                f"model was trained with the action masks of the wrapper {type(wrapper).__name__}, which "
                "differ from the game's: write a policy whose act(observations) computes them, or to play "
                f"with the game's masks, {_OVERRIDE_REMEDY}"
            )
        _, _, terminated, truncated, _ = env.step(env.action_space.sample())
        if terminated or truncated:
            env.reset()


def _make_wrapper_error(wrapper_name: str) -> ValueError:
    """Return the error for a model that was trained behind the wrapper `wrapper_name`."""
    return ValueError(
        f"model was trained with the wrapper {wrapper_name}, which Policy cannot reproduce: write a policy "
        "whose act(observations) does, or if the wrapper changes no observation or action and skips no "
        f"step, {_OVERRIDE_REMEDY}"
    )


def _has_normalized_observations(model: Any) -> bool:
    """Return whether the saved attributes of `model` show that it was trained on normalized observations."""
    if hasattr(model, "rollout_buffer") and model._last_original_obs is not None:
        return True
    # This package's observations are bounded, and normalized ones are not.
    space = model.observation_space
    if not space.is_bounded():
        return True
    last_observations = model._last_obs
    if last_observations is None:
        return False
    return bool(np.any((last_observations < space.low) | (last_observations > space.high)))
