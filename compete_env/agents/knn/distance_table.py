"""A small data set's pairwise distances, quantized to one byte, for many markets to share."""

import hashlib
from collections import deque
from weakref import WeakKeyDictionary

import numpy as np

from compete_env._core.jit import kernel
from compete_env.agents.knn.voting import compute_squared_distance
from compete_env.data import Dataset

MAX_TABLE_ROWS = 8192  # with more, loading a row of the table costs more than it saves
NO_TABLE = np.empty((0, 0), np.uint8)
_EXACT_RANKS = 80  # about this many of the nearest rows get a level each
_TABLES: WeakKeyDictionary[Dataset, dict[int, np.ndarray]] = WeakKeyDictionary()
# Every environment that names its data set loads a new, equal one. Each split has its own table.
_RECENT_TABLES: deque[tuple[tuple[object, ...], np.ndarray]] = deque(maxlen=2)


def get_distance_table(data: Dataset, column_count: int) -> np.ndarray:
    """Return the cached distances from each row of `data` to its first `column_count` rows.

    Within a row of the table, quantization never reverses the order of two distances.
    """
    tables = _TABLES.setdefault(data, {})
    if column_count not in tables:
        tables[column_count] = _get_recent_table(data.features, column_count)
    return tables[column_count]


def _get_recent_table(features: np.ndarray, column_count: int) -> np.ndarray:
    """Return the table of equal `features` if it is among the latest ones, and otherwise build it."""
    key = hashlib.sha256(features.data).digest(), features.shape, column_count
    table = dict(_RECENT_TABLES.copy()).get(key)
    if table is None:
        table = _build_table(features, column_count)
        _RECENT_TABLES.append((key, table))
    return table


def _build_table(features: np.ndarray, column_count: int) -> np.ndarray:
    # Levels widen with the rank, which makes a tie for nearest as rare among few rows as among many.
    edges = np.geomspace(_EXACT_RANKS, column_count + _EXACT_RANKS, 256)
    edge_ranks = (edges[:-1] - _EXACT_RANKS).astype(int)
    table = np.empty((len(features), column_count), np.uint8)
    distances = np.empty(column_count)
    for row in range(len(features)):
        _compute_row_distances(features, row, distances)
        table[row] = np.sort(distances)[edge_ranks].searchsorted(distances)
    return table


@kernel()
def _compute_row_distances(features: np.ndarray, row: int, distances: np.ndarray) -> None:
    for other in range(len(distances)):
        distances[other] = compute_squared_distance(features[other], features[row])
