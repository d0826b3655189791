"""Policy files: NumPy archives of numeric arrays and one JSON string, which need no pickle."""

import json
import zipfile
import zlib
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
from gymnasium.spaces import Box, Discrete, MultiDiscrete

from compete_env.training.policy import TrainedPolicy

_FORMAT_VERSION = 1
_SPACE_ARGUMENTS: dict[Any, tuple[str, ...]] = {
    Box: ("low", "high"),
    Discrete: ("n",),
    MultiDiscrete: ("nvec",),
}


def save_policy(policy: TrainedPolicy, path: str | PathLike[str]) -> None:
    """Write a policy with its spaces and its `history` to a file in NumPy's `.npz` format.

    The archive has the weights and one JSON string, and no pickled object.

    Args:
        policy: A result of `train_policy` or `load_policy`.
        path: The file to create or overwrite. No suffix is added, and missing directories are created.

    Raises:
        TypeError: If `policy` has another type.
    """
    if not isinstance(policy, TrainedPolicy):
        raise TypeError(f"policy must be a result of train_policy or load_policy, got {policy!r}")
    metadata = {
        "format_version": _FORMAT_VERSION,
        "supported_env_id": policy.supported_env_id,
        "observation_space": _encode_space(policy.observation_space),
        "action_space": _encode_space(policy.action_space),
        "deterministic": bool(policy.deterministic),
        "history": policy.history.to_dict("list"),
    }
    arrays: dict[str, Any] = policy.parameters | {"metadata": np.array(json.dumps(metadata).encode())}
    path = Path(path).expanduser()
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file:
        np.savez_compressed(file, allow_pickle=False, **arrays)


def load_policy(path: str | PathLike[str]) -> TrainedPolicy:
    """Read a policy that `save_policy` wrote. This runs no code from the file, and does not need torch.

    Args:
        path: The file.

    Returns:
        A policy that takes the same actions as the saved one.

    Raises:
        ValueError: If the file is damaged, is not from `save_policy`, or has a later format.
    """
    import pandas as pd

    with Path(path).expanduser().open("rb") as file:
        try:
            parameters = dict(np.lib.npyio.NpzFile(file, allow_pickle=False))
            metadata = json.loads(parameters.pop("metadata").item())
            if (version := metadata["format_version"]) != _FORMAT_VERSION:
                raise ValueError(f"format_version is {version}, expected {_FORMAT_VERSION}")
            return TrainedPolicy(
                supported_env_id=metadata["supported_env_id"],
                observation_space=_decode_space(metadata["observation_space"]),
                action_space=_decode_space(metadata["action_space"]),
                parameters=parameters,
                deterministic=metadata["deterministic"],
                history=pd.DataFrame(metadata["history"]),
            )
        except (zipfile.BadZipFile, zlib.error, KeyError, TypeError, ValueError) as error:
            raise ValueError(
                f"path must be a policy file from save_policy, got {str(path)!r}: {error!r}"
            ) from error


def _encode_space(space: Any) -> dict[str, Any]:
    """Return a JSON-serializable description of `space`."""
    space_class = next(space_class for space_class in _SPACE_ARGUMENTS if isinstance(space, space_class))
    return {
        "class": space_class.__name__,
        "dtype": space.dtype.name,
        "arguments": {name: getattr(space, name).tolist() for name in _SPACE_ARGUMENTS[space_class]},
        # The pricing game rejects a policy whose actions index other prices.
        "attributes": {"prices": space.prices} if hasattr(space, "prices") else {},
    }


def _decode_space(description: dict[str, Any]) -> Any:
    """Return the space that `_encode_space` described."""
    space_class = {space_class.__name__: space_class for space_class in _SPACE_ARGUMENTS}[
        description["class"]
    ]
    dtype = np.dtype(description["dtype"])
    arguments = {name: np.array(values, dtype)[()] for name, values in description["arguments"].items()}
    space = space_class(**arguments, dtype=dtype.type)
    if "prices" in description["attributes"]:
        space.prices = description["attributes"]["prices"]
    return space
