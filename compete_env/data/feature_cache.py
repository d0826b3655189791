"""The features that a transform has computed for the rows of a data set."""

import math
import mmap
import threading
import weakref
from collections.abc import Callable
from typing import Any

import numpy as np

from compete_env._core.checks import check_memory
from compete_env.data import arrays
from compete_env.data.arrays import count_rows, is_sparse
from compete_env.data.batches import InputStore
from compete_env.data.input_validation import convert_sparse
from compete_env.data.inputs import FeatureCaches, Inputs, NumericInputs, SparseInputs
from compete_env.data.transforms import Transform, TransformError, TransformState

TRANSFORM_BATCH_SIZE = 256
_LOCK = threading.RLock()  # A transform need not be thread-safe.


class FeatureCache:
    """The features of the rows of one `Inputs` under one transform. It references neither.

    Args:
        row_count: The number of rows.
        parent: For a subset of a data set, the whole data set's cache, through which all rows are loaded.
        parent_rows: For each row, its index in `parent`.

    Attributes:
        is_loaded: By row, whether its features have been computed.
        inputs: The features of all rows, with zeros for those not loaded. Sparse features are all zero
            here, and only `take` returns them.
        layout: The number of features and whether they are stored sparse, or None before the first batch.
    """

    def __init__(self, row_count: int, parent: "FeatureCache | None" = None, parent_rows: Any = None) -> None:
        self.parent = parent
        self._parent_rows = parent_rows
        self.is_loaded = np.zeros(row_count, bool)
        self.layout: tuple[int, bool] | None = None
        self._state: TransformState | None = None

    @property
    def state(self) -> TransformState | None:
        """The transform's state that all the features have, or None before the first batch."""
        return (self.parent or self)._state

    def set_layout(self, width: int, stays_sparse: bool) -> None:
        """Allocate the storage for rows of `width` features."""
        row_count = len(self.is_loaded)
        if stays_sparse:
            from scipy import sparse

            self.inputs: Inputs = SparseInputs(sparse.csr_array((row_count, width), dtype=np.float32))
            self._sparse_rows = InputStore()
            self._store_indices = np.zeros(row_count, np.intp)
        else:
            # Only the pages that are written take memory. NumPy would ask for huge pages, which a few
            # hundred scattered rows all touch.
            buffer = mmap.mmap(-1, 4 * row_count * width, access=mmap.ACCESS_COPY)
            self._features = np.frombuffer(buffer, np.float32).reshape(row_count, width)
            self.inputs = NumericInputs(self._features.view())
        self.layout = width, stays_sparse

    def load_rows(self, get_inputs: Callable[[Any], Any], transform: Transform, rows: np.ndarray) -> None:
        """Compute the features of those of `rows` that lack them, in batches from `get_inputs`.

        Raises:
            TransformError: If `transform` fails. Its index is one of `rows`.
        """
        with _LOCK:
            missing_rows = np.unique(rows[~self.is_loaded[rows]])
            if not len(missing_rows):
                return
            store = self.parent or self
            store_rows = self._parent_rows[missing_rows] if self.parent else missing_rows
            # Phases can hold one row of the whole data set several times.
            first_indices = np.sort(np.unique(store_rows, return_index=True)[1])
            for indices in _split_batches(first_indices[~store.is_loaded[store_rows[first_indices]]]):
                features, state = _compute_features(get_inputs, transform, missing_rows[indices], store.state)
                store._check_width(features.shape[1], missing_rows.item(indices[0]))
                store._store_features(store_rows[indices], features)
                store._state = state
            if self.parent:
                if self.layout is None:
                    self.set_layout(*store.layout)  # type: ignore[misc]
                self._store_features(missing_rows, store.take(store_rows))

    def take(self, rows: Any) -> Any:
        """Return a copy of the features of the loaded rows `rows`."""
        if isinstance(self.inputs, SparseInputs):
            return self._sparse_rows.take(self._store_indices[rows])
        return self._features.take(rows, 0)

    def _check_width(self, width: int, row: int) -> None:
        """Raise `TransformError` for `row` if its `width` differs from that of the stored features."""
        if self.layout and width != self.layout[0]:
            detail = f"earlier batches had {self.layout[0]:,}, so fit the transform once, before the market"
            raise TransformError(f"returned {width:,} features", row, detail)

    def _store_features(self, rows: np.ndarray, features: Any) -> None:
        """Store the validated `features` of `rows`."""
        width = features.shape[1]
        if self.layout is None:
            self.set_layout(width, is_sparse(features) and len(self.is_loaded) * width > arrays.MAX_CELLS)
        if isinstance(self.inputs, SparseInputs):
            self._store_indices[rows] = self._sparse_rows.count + np.arange(count_rows(features))
            self._sparse_rows.append(convert_sparse("the features", features).values)
        else:
            row_count = np.count_nonzero(self.is_loaded) + len(rows)
            check_memory(f"{row_count:,} rows of {width:,} transformed features", 4 * row_count * width)
            self._features[rows] = features.toarray() if is_sparse(features) else features
        self.is_loaded[rows] = True


def get_feature_cache(inputs: Inputs, transform: Transform) -> FeatureCache:
    """Return the shared cache of `inputs` under `transform`, which lasts as long as both of them do.

    Subsets of one data set share their rows' features. A cache is replaced if a model that the transform
    uses was refitted or trained since its first call.
    """
    with _LOCK:
        whole_caches = inputs.superset.caches if inputs.superset else inputs.feature_caches
        _, whole = whole_caches.get(transform.key, (None, None))
        if whole is None or transform.has_changed(whole.state):
            whole = FeatureCache(whole_caches.row_count)
            _register_cache(whole_caches, transform, whole)
        if inputs.superset is None:
            return whole
        _, cache = inputs.feature_caches.get(transform.key, (None, None))
        if not (cache and cache.parent is whole):
            cache = FeatureCache(len(inputs), whole, inputs.superset.rows)
            _register_cache(inputs.feature_caches, transform, cache)
        return cache


def _register_cache(caches: FeatureCaches, transform: Transform, cache: FeatureCache) -> None:
    """Put `cache` in `caches` for as long as the owner of `transform` exists."""
    key, owner, caches_ref = transform.key, transform.owner, weakref.ref(caches)

    def remove_cache(_: Any) -> None:
        if (live_caches := caches_ref()) is not None:
            live_caches.pop(key, None)

    # An owner without weak references is kept alive instead, so that no other object gets its ID.
    caches[key] = weakref.ref(owner, remove_cache) if type(owner).__weakrefoffset__ else owner, cache


def _split_batches(indices: np.ndarray) -> list[np.ndarray]:
    """Split `indices` into the fewest batches of nearly equal size that `TRANSFORM_BATCH_SIZE` allows."""
    return np.array_split(indices, math.ceil(len(indices) / TRANSFORM_BATCH_SIZE)) if len(indices) else []


def compute_all_features(inputs: Inputs, transform: Transform) -> Inputs:
    """Return the features of all rows of `inputs`, without using or filling the shared cache."""
    cache, rows = FeatureCache(len(inputs)), np.arange(len(inputs))
    cache.load_rows(inputs.take, transform, rows)
    return SparseInputs(cache.take(rows)) if isinstance(cache.inputs, SparseInputs) else cache.inputs


def _compute_features(
    get_inputs: Callable[[Any], Any], transform: Transform, rows: np.ndarray, state: TransformState | None
) -> tuple[Any, TransformState]:
    """Return the features of `rows` and their state. An error gets its row, which bisection finds."""
    try:
        return transform.compute_features(get_inputs(rows), state)
    except TransformError as error:
        problem, index, detail = error.args
        if error.__cause__ and len(rows) > 1:
            for half in np.array_split(rows, 2):
                _compute_features(get_inputs, transform, half, None)
            problem += f" on a batch of {len(rows)} rows, but on neither half of it,"
        error.args = problem, int(rows[index]), detail
        raise
