"""Reproduces the transforms that a TorchRL actor was trained with. It requires the `torchrl` extra."""

from typing import Any

import torch
from tensordict.utils import NestedKey, unravel_key
from torchrl.envs import (
    ActionMask,
    Compose,
    DeviceCastTransform,
    DoubleToFloat,
    ExcludeTransform,
    InitTracker,
    ObservationNorm,
    SelectTransform,
    StepCounter,
    TensorDictPrimer,
    TrajCounter,
    Transform,
    VecNormV2,
)

# These change no observation or action. An actor that reads a counter fails the check of its `in_keys`.
_PASS_THROUGH_TYPES = (
    ActionMask,
    DeviceCastTransform,
    DoubleToFloat,
    ExcludeTransform,
    InitTracker,
    SelectTransform,
    StepCounter,
    TensorDictPrimer,
    TrajCounter,
)


def flatten_transforms(transform: Transform | None) -> list[Transform]:
    """Return the transforms that `transform` consists of, from the innermost to the outermost."""
    if isinstance(transform, Compose):
        return [leaf for member in transform for leaf in flatten_transforms(member)]
    return [] if transform is None else [transform]


def select_normalizers(
    transforms: list[Transform], actor_keys: set[NestedKey]
) -> tuple[list[Transform], set[NestedKey]]:
    """Select the transforms that must run before an actor.

    Args:
        transforms: The training environment's transforms, from the innermost to the outermost.
        actor_keys: The keys that the actor reads.

    Returns:
        The `ObservationNorm` and `VecNormV2` transforms that the actor depends on, and the keys that it
        requires before those run.

    Raises:
        ValueError: If another transform may change the actor's inputs, its actions or the number of steps.
    """
    normalizers: list[Transform] = []
    required_keys = set(actor_keys)
    for transform in reversed(transforms):
        if type(transform) in _PASS_THROUGH_TYPES:
            continue
        out_keys = [unravel_key(key) for key in transform.out_keys or ()]
        changes_actions = bool(transform.in_keys_inv)
        if out_keys and required_keys.isdisjoint(out_keys) and not changes_actions:
            continue
        if type(transform) not in (ObservationNorm, VecNormV2) or changes_actions:
            raise ValueError(
                f"env has the transform {type(transform).__name__}, which Policy cannot reproduce: make it "
                "a module of the actor, or if it changes no observation or action and skips no step, "
                "omit env="
            )
        normalizers.insert(0, transform)
        source_keys = {key for key, out_key in zip(transform.in_keys, out_keys) if out_key in required_keys}
        required_keys = required_keys.difference(out_keys) | source_keys
    return normalizers, required_keys


def freeze_normalizers(normalizers: list[Any]) -> list[ObservationNorm]:
    """Return an `ObservationNorm` with the current statistics for each key of `normalizers`.

    Raises:
        ValueError: If the statistics of an observation differ by market.
    """
    frozen_normalizers = []
    for normalizer in normalizers:
        is_running = isinstance(normalizer, VecNormV2)
        for frozen in flatten_transforms(normalizer.to_observation_norm() if is_running else normalizer):
            shape = torch.broadcast_shapes(frozen.loc.shape, frozen.scale.shape)
            if shape[:-2].numel() > 1:
                raise ValueError(
                    f"the {type(normalizer).__name__} of env has separate statistics for each market, of "
                    f"shape {tuple(shape)}: train with VecNormV2(reduce_batch_dims=True), or with an "
                    "ObservationNorm whose init_stats reduces the markets"
                )
            frozen_normalizers.append(frozen.clone())
            frozen_normalizers[-1].set_missing_tolerance(True)  # It may also normalize the state or rewards.
    return frozen_normalizers


def get_initial_values(transforms: list[Transform]) -> dict[NestedKey, torch.Tensor]:
    """Return one market's value for each key that a primer among `transforms` sets to a constant."""
    initial_values = {}
    for primer in transforms:
        if isinstance(primer, TensorDictPrimer) and not (primer.random or primer.single_default_value):
            for key in primer.primers.keys(True, True):
                if not callable(value := primer.default_value[key]):
                    zeros = primer.container.full_observation_spec[key].zero()[0]
                    initial_values[key] = torch.full_like(zeros, float(value))
    return initial_values
