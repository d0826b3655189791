"""Seeding of torch's global generators, and inspection of torch modules."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

import numpy as np

from compete_env._core.checks import import_optional

GENERATOR_LOCK = threading.RLock()  # All threads share torch's global generators.


@cache
def import_torch() -> Any:
    """Return the `torch` module, or raise an error that names the extra to install."""
    return import_optional("torch", "torch")


def resolve_device(device: Any) -> Any:
    """Return `device` as a `torch.device`, or raise a ValueError if torch cannot use it."""
    torch = import_torch()
    try:
        return torch.empty(0, device=device).device
    except (RuntimeError, AssertionError, ImportError) as error:
        raise ValueError(f"torch cannot use the device {device!r}: {error}") from error


@contextmanager
def fork_torch_rng(seed: int, device: Any) -> Iterator[None]:
    """Seed torch's global generators, and restore their states on exit. Layers accept no other generator.

    Args:
        seed: The seed.
        device: The `torch.device` whose generator is seeded in addition to the CPU's.
    """
    torch = import_torch()
    accelerators = [] if device.type == "cpu" else [device]
    with GENERATOR_LOCK, torch.random.fork_rng(accelerators, device_type=device.type):
        torch.default_generator.manual_seed(seed)
        for accelerator in accelerators:
            state = torch.Generator(accelerator).manual_seed(seed).get_state()
            getattr(torch, accelerator.type).set_rng_state(state, accelerator)
        yield


def select_input_dtype(call_module: Callable[[Any], Any], row: np.ndarray, float_dtype: Any) -> Any:
    """Return the first torch dtype in which a module accepts two rows of zeros.

    Integers are tried in their own dtype, which a module that scales its images expects. Then come floats,
    and then int64, which an `Embedding` needs even for token IDs that arrive in a float32 table.

    Args:
        call_module: Calls the module on a tensor.
        row: An array with the shape and the dtype of one row of the inputs.
        float_dtype: The dtype of the module's parameters.

    Raises:
        RuntimeError: The module's error for floats, if it accepts none of these.
    """
    torch = import_torch()
    integer_dtypes = [] if row.dtype.kind == "f" else [torch.from_numpy(row).dtype]
    errors = {}
    for dtype in dict.fromkeys([*integer_dtypes, float_dtype, torch.int64]):
        try:
            call_module(torch.zeros(2, *row.shape, dtype=dtype))
        except RuntimeError as error:
            errors[dtype] = error
        else:
            return dtype
    raise errors[float_dtype]


def check_whole_numbers(X: np.ndarray) -> None:
    """Raise ValueError if the inputs `X` of a module that takes only integers have a fractional part."""
    if X.dtype.kind == "f" and (is_fractional := X % 1 != 0).any():
        raise ValueError(
            f"the module takes only integers, such as token IDs, but X has {X[is_fractional][0]:g}"
        )


def iterate_frozen_layers(module: Any, is_parent_frozen: bool = False) -> Iterator[Any]:
    """Find the layers that training must not change.

    Args:
        module: The root module.
        is_parent_frozen: Whether the parent of `module` is frozen.

    Yields:
        Each layer whose parameters are all frozen, each layer without parameters whose parent is frozen,
        and each normalization layer that is in eval mode while its parent is in training mode.
    """
    for child in module.children():
        if module.training and has_running_statistics(child) and not child.training:
            yield child
    requires_grad = [parameter.requires_grad for parameter in module.parameters()]
    is_frozen = not any(requires_grad) if requires_grad else is_parent_frozen
    if is_frozen:
        yield module
    for child in module.children():
        yield from iterate_frozen_layers(child, is_frozen)


def has_running_statistics(layer: Any) -> bool:
    """Return whether `layer` is a batch or instance norm, which updates its statistics in training mode."""
    # These layers have no public base class, but all have this public attribute.
    return hasattr(layer, "track_running_stats")
