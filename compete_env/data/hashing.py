"""Hashes of rows and objects that are the same in every process."""

import hashlib
import math
from collections.abc import Iterable
from types import SimpleNamespace
from typing import Any

import cloudpickle
import numpy as np

_HASH_CHUNK_CELLS = 2**18


def create_multipliers(column_count: int) -> np.ndarray:
    """Return the fixed odd uint64 by which each column's bits are multiplied in a row's hash."""
    return np.random.PCG64(0).random_raw(column_count) | np.uint64(1)


def convert_to_bits(values: np.ndarray) -> np.ndarray:
    """Return the bit patterns of `values` as float32, widened to uint64."""
    with np.errstate(over="ignore"):
        floats = values.astype(np.float32) + np.float32(0)  # The sum turns -0.0 into 0.0.
    return floats.view(np.uint32).astype(np.uint64)


def hash_numbers(matrix: np.ndarray) -> np.ndarray:
    """Return a uint64 hash of each row of `matrix`."""
    column_count = matrix.shape[1]
    multipliers = create_multipliers(column_count)
    hashes = np.empty(len(matrix), np.uint64)
    chunk_size = math.ceil(_HASH_CHUNK_CELLS / column_count)
    for start in range(0, len(matrix), chunk_size):
        rows = slice(start, start + chunk_size)
        hashes[rows] = convert_to_bits(matrix[rows]) @ multipliers
    return hashes


def hash_labels(labels: Any) -> np.ndarray:
    """Return a uint64 hash of each of `labels`."""
    labels = np.asarray(labels)
    if labels.dtype.kind in "iu":
        return labels.astype(np.uint64)
    import pandas as pd

    return pd.util.hash_array(np.array([str(label) for label in labels], object), categorize=False)


def hash_objects(objects: Iterable[Any]) -> np.ndarray:
    """Return a uint64 hash of the content of each of `objects`."""
    return np.frombuffer(b"".join(map(_compute_digest, objects)), np.uint64)


def _compute_digest(obj: Any) -> bytes:
    """Return eight bytes that identify the content of `obj`."""
    digest = hashlib.blake2b(digest_size=8)
    if type(obj) is str:
        digest.update(obj.encode(errors="surrogatepass"))
        return digest.digest()
    try:
        _ContentPickler(SimpleNamespace(write=digest.update), protocol=4).dump(obj)
    except TypeError:  # It holds a resource such as an open file.
        digest.update(repr(obj).encode(errors="surrogatepass"))
    return digest.digest()


class _ContentPickler(cloudpickle.Pickler):
    """Writes equal bytes for equal content, whatever the order of its sets and the sharing of its strings."""

    def persistent_id(self, obj: Any) -> Any:
        if type(obj) is str:
            return obj.encode(errors="surrogatepass")
        if type(obj) is tuple:
            return [b"tuple", *obj]
        if type(obj) in (set, frozenset):
            return [b"set", *sorted(map(_compute_digest, obj))]
        if isinstance(obj, type):  # A script's class is pickled with a random ID.
            return obj.__qualname__.encode()
        if hasattr(obj, "__array__") and hasattr(obj, "dtype") and (array := np.asarray(obj)).dtype != object:
            return [str(array.dtype), *array.shape, array.tobytes()]  # A tensor's pickle has its address.
        return None
