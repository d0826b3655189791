"""Computes the actions of a Stable-Baselines3 model, or of another object with its `predict` method."""

import inspect
from typing import Any

import numpy as np


def is_maskable(model: Any) -> bool:
    """Return whether the `predict` of `model` takes `action_masks`, as that of `MaskablePPO` does."""
    return hasattr(model, "predict") and "action_masks" in inspect.signature(model.predict).parameters


def sample_actions(
    model: Any, observations: np.ndarray, uniform_samples: np.ndarray, options: dict[str, Any]
) -> tuple[np.ndarray, Any]:
    """Return the stochastic `model.predict(observations, **options)` that `uniform_samples` determine."""
    if not hasattr(model, "exploration_rate"):
        from compete_env.envs.players.sampling import InverseTransformSampling

        with InverseTransformSampling(uniform_samples):
            return model.predict(observations, deterministic=False, **options)
    # A Q-learning model is epsilon-greedy, and would draw from NumPy's global generator.
    actions, state = model.predict(observations, deterministic=True, **options)
    should_explore = uniform_samples < model.exploration_rate
    actions[should_explore] = uniform_samples[should_explore] / model.exploration_rate * model.action_space.n
    return actions, state
