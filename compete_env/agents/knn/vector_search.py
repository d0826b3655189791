"""Kernels that search the samples of many markets, by a table of quantized distances where there is one.

The speed of the loops over samples depends on their being inlined and vectorized. Run the vector benchmarks
after any change.
"""

from typing import NamedTuple

import numpy as np
from numba.extending import register_jitable

from compete_env._core.jit import Record, cache_dispatch, kernel, prefetch_array
from compete_env.agents.batch import NO_INDEX, FeedbackBatch
from compete_env.agents.knn.voting import (
    VoteBuffers,
    compute_squared_distance,
    compute_vote,
    create_vote_buffers,
    insert_candidate,
)

_U32 = np.uint32
MAX_SEATS = 32  # each seat has one bit of a sample's `owners`
MAX_TABLE_NEIGHBORS = 32  # the table takes a pass for each neighbor, so with more a scan is faster
MAX_INDEXED_SAMPLES = 2**24 - 1
STRIDE = 64  # searches cover a multiple of this many samples, which leaves vector loops no remainder
# A key has one byte of quantized distance above three bytes of sample index.
_INDEX_MASK = _U32(MAX_INDEXED_SAMPLES)
_NO_KEY = _U32(2**32 - 1)
_PREFETCH_DISTANCE = 2  # markets
# A seat with `n_neighbors` 0 is measured against the output that it already has.
SEARCHER = np.dtype([(name, np.int64) for name in ("seat", "bit", "n_neighbors", "is_measured")])


class SampleStore(NamedTuple):
    """The samples of some seats in every market, oldest first.

    Attributes:
        features: The data set's.
        table: The quantized distances between its rows, or an empty array.
        seat_bits: By seat, its bit in `owners`, or 0 for the seats of other batches.
        searchers: By market and seat of the batch. A single row stands for all markets.
        sizes: By market, the number of samples.
        rows, targets: By market and sample.
        owners: By market and sample, the bits of the seats that have it. Unused entries are 0.
        nearest_rows: By market and seat, the row of the nearest sample with the predicted target and that of
            the nearest with another target, or NO_INDEX.
    """

    features: np.ndarray
    table: np.ndarray
    n_classes: int
    seat_bits: np.ndarray
    searchers: np.ndarray
    sizes: np.ndarray
    rows: np.ndarray
    targets: np.ndarray
    owners: np.ndarray
    nearest_rows: np.ndarray


class MarketSearch(NamedTuple):
    """One market's next user and samples, with scratch space."""

    user: int
    rows: np.ndarray
    targets: np.ndarray
    owners: np.ndarray
    keys: np.ndarray
    seat_keys: np.ndarray
    buffers: VoteBuffers


@kernel(inline=True)
def find_owners(store: SampleStore, feedback: FeedbackBatch, market: int) -> int:
    """Return the bits of the store's seats that receive the sample of `market`."""
    owners = _U32(0)
    for position in range(feedback.recipient_counts[market]):
        owners |= store.seat_bits[feedback.recipients[market, position]]
    return _U32(owners)  # type: ignore[return-value]


@kernel(inline=True)
def append_sample(store: SampleStore, market: int, row: int, target: float, owners: int) -> None:
    """Append a sample to `market`, unless `owners` is 0."""
    size = store.sizes[market]
    store.rows[market, size] = row
    store.targets[market, size] = target
    store.owners[market, size] = owners
    store.sizes[market] = size + (owners != 0)


@cache_dispatch
@kernel(nogil=True)
def append_feedback(store: SampleStore, feedback: FeedbackBatch) -> int:
    """Store each market's sample if a seat of the store receives it, and return the largest size."""
    max_size = 0
    for market in range(len(store.sizes)):
        owners = find_owners(store, feedback, market)
        append_sample(store, market, feedback.row_indices[market], feedback.targets[market], owners)
        max_size = max(max_size, store.sizes[market])
    return max_size


@kernel(inline=True)
def _load_keys(quantized_distances: np.ndarray, rows: np.ndarray, keys: np.ndarray) -> None:
    """Write each row's quantized distance to the highest byte of its key."""
    key_bytes = keys.view(np.uint8)
    for i in range(len(rows)):
        key_bytes[np.uint64(4 * i + 3)] = quantized_distances[_U32(rows[i])]


@kernel(inline=True)
def _find_nearest_keys(search: MarketSearch, searcher: Record, excluded_target: float) -> tuple[int, int]:
    """Return the keys of the oldest and the newest of a seat's nearest samples without `excluded_target`."""
    first = last = _NO_KEY
    keys, bit, excluded = search.keys, _U32(searcher.bit), np.float32(excluded_target)
    for i in range(len(keys)):  # without branches, so that it vectorizes
        is_eligible = (_U32(search.owners[i] & bit) != 0) & (search.targets[i] != excluded)
        first = min(first, keys[i] if is_eligible else _NO_KEY)
        last = min(last, _U32(keys[i] ^ _INDEX_MASK) if is_eligible else _NO_KEY)
    return first, last ^ _INDEX_MASK  # type: ignore[return-value]


@kernel(inline=True)
def _find_next_key(keys: np.ndarray, minimum: int) -> int:
    """Return the smallest key that is at least `minimum`, or _NO_KEY. Smaller keys wrap around to the top."""
    offset = _U32(_NO_KEY - minimum)
    for i in range(len(keys)):
        offset = min(offset, _U32(keys[i] - minimum))
    return _U32(offset + minimum)  # type: ignore[return-value]


@kernel(inline=True)
def compute_candidate_distances(store: SampleStore, search: MarketSearch, count: int) -> None:
    """Write the exact distances of the first `count` candidates to `search.buffers.distances`."""
    for i in range(count):
        row = _U32(search.rows[_U32(search.buffers.candidates[i])])
        search.buffers.distances[i] = compute_squared_distance(
            store.features[row], store.features[search.user]
        )


@kernel()
def _list_candidates(
    store: SampleStore, search: MarketSearch, searcher: Record, excluded_target: float, max_key: int
) -> int:
    """List and count a seat's samples with keys up to `max_key` and without `excluded_target`."""
    count, bit = 0, searcher.bit
    for i in range(len(search.rows)):
        search.buffers.candidates[count] = i
        is_owned = (search.owners[i] & bit) != 0
        count += is_owned & (search.keys[i] <= max_key) & (search.targets[i] != excluded_target)
    compute_candidate_distances(store, search, count)
    return count


@kernel(inline=True)
def _list_nearest(store: SampleStore, search: MarketSearch, searcher: Record, excluded_target: float) -> int:
    """List and count the samples that the table cannot distinguish from the nearest. Usually there is one."""
    first, last = _find_nearest_keys(search, searcher, excluded_target)
    search.buffers.candidates[0] = first & _INDEX_MASK
    if first == last:
        return 1
    return _list_candidates(store, search, searcher, excluded_target, first | _INDEX_MASK)


@kernel(inline=True)
def _list_neighbors(store: SampleStore, search: MarketSearch, searcher: Record) -> int:
    """List and count the samples that the table ranks among a seat's `n_neighbors` nearest."""
    keys, seat_keys, bit = search.keys, search.seat_keys, _U32(searcher.bit)
    for i in range(len(keys)):
        seat_keys[i] = keys[i] if _U32(search.owners[i] & bit) != 0 else _NO_KEY
    count = 0
    key = _find_next_key(seat_keys, _U32(0))
    max_key = _U32(_NO_KEY - _U32(1))
    while key <= max_key:
        insert_candidate(search.buffers, count, key & _INDEX_MASK)
        count += 1
        if count == searcher.n_neighbors:
            max_key = min(max_key, _U32(key | _INDEX_MASK))
        key = _find_next_key(seat_keys, _U32(key + _U32(1)))
    if count > searcher.n_neighbors or searcher.is_measured:
        compute_candidate_distances(store, search, count)
    return count


@kernel(inline=True)
def _find_nearest_row(search: MarketSearch, count: int, prediction: float, has_prediction: bool) -> int:
    """Return the row of the nearest candidate whose target is, or is not, `prediction`; or NO_INDEX."""
    row, min_distance = NO_INDEX, np.inf
    for i in range(count):
        sample, distance = _U32(search.buffers.candidates[i]), search.buffers.distances[i]
        if (search.targets[sample] == prediction) == has_prediction and (row < 0 or distance < min_distance):
            row, min_distance = search.rows[sample], distance
    return row


@kernel(inline=True)
def _find_top_class(weights: np.ndarray) -> float:
    """Return the first class of highest weight. `argmax` would bring its error handling into the hot loop."""
    best = 0
    for label in range(len(weights)):
        best = label if weights[label] > weights[best] else best
    return float(best)


@kernel(inline=True)
def can_use_table(store: SampleStore, searcher: Record) -> bool:
    """Return whether the table serves the `n_neighbors` of `searcher`."""
    return 0 < searcher.n_neighbors <= MAX_TABLE_NEIGHBORS and len(store.table) > 0


@kernel(inline=True)
def search_seat(store: SampleStore, search: MarketSearch, searcher: Record, uses_table: bool) -> int:
    """List and count a seat's candidates, as `compute_vote` takes them. Without the table they are all."""
    if not uses_table:
        return _list_candidates(store, search, searcher, np.nan, _NO_KEY)
    if searcher.n_neighbors == 1:
        return _list_nearest(store, search, searcher, np.nan)
    return _list_neighbors(store, search, searcher)


@kernel(inline=True)
def measure_seat(
    store: SampleStore,
    search: MarketSearch,
    searcher: Record,
    uses_table: bool,
    count: int,
    out: np.ndarray,
    nearest_rows: np.ndarray,
) -> None:
    """Write the `nearest_rows` of a seat with the output `out`, from `count` candidates of `search_seat`."""
    prediction = _find_top_class(out) if len(out) > 1 else out[0]
    nearest_rows[0] = _find_nearest_row(search, count, prediction, True)
    is_alone = uses_table and count == 1
    nearest_rows[1] = NO_INDEX if is_alone else _find_nearest_row(search, count, prediction, False)
    if uses_table and nearest_rows[1] < 0:  # all the candidates have the predicted target
        count = _list_nearest(store, search, searcher, prediction)
        nearest_rows[1] = _find_nearest_row(search, count, prediction, False)


@kernel(inline=True)
def start_market_search(
    store: SampleStore,
    users: np.ndarray,
    market: int,
    keys: np.ndarray,
    seat_keys: np.ndarray,
    buffers: VoteBuffers,
) -> MarketSearch:
    """Return the search for the user of `market`, with its keys loaded, and prefetch a later market."""
    rows, targets, owners = store.rows, store.targets, store.owners
    later = market + _PREFETCH_DISTANCE
    if later < len(rows) and len(store.table):  # users are random, and the markets outgrow the cache
        prefetch_array(store.table[users[later]])
        prefetch_array(rows[later, : store.sizes[later]])
        prefetch_array(owners[later, : len(keys)])
        prefetch_array(targets[later, : len(keys)])
    user, market_rows = users[market], rows[market, : store.sizes[market]]
    if len(store.table):
        _load_keys(store.table[user], market_rows, keys)
    return MarketSearch(user, market_rows, targets[market], owners[market], keys, seat_keys, buffers)


@kernel()
def _predict_markets(
    store: SampleStore,
    users: np.ndarray,
    keys: np.ndarray,
    seat_keys: np.ndarray,
    buffers: VoteBuffers,
    out: np.ndarray,
) -> None:
    for market in range(len(users)):
        search = start_market_search(store, users, market, keys, seat_keys, buffers)
        for searcher in store.searchers[min(market, len(store.searchers) - 1)]:
            output, uses_table = out[market, searcher.seat], can_use_table(store, searcher)
            count = search_seat(store, search, searcher, uses_table)
            if searcher.n_neighbors:
                compute_vote(buffers, count, searcher.n_neighbors, search.targets, output)
            if searcher.is_measured:
                nearest_rows = store.nearest_rows[market, searcher.seat]
                measure_seat(store, search, searcher, uses_table, count, output, nearest_rows)


@kernel()
def compute_nearest_distances(store: SampleStore, users: np.ndarray, out: np.ndarray) -> None:
    """Write the distances to the measured seats' `nearest_rows`. In a loop of their own, loads overlap."""
    features = store.features
    for searcher in store.searchers[0]:
        seat = searcher.seat
        for market in range(len(users) if searcher.is_measured else 0):
            for side in range(2):
                row = store.nearest_rows[market, seat, side]
                out[market, seat, side] = (
                    compute_squared_distance(features[row], features[users[market]]) if row >= 0 else np.inf
                )


@register_jitable
def create_keys(max_size: int) -> np.ndarray:
    """Return the keys, without distances, for markets of up to `max_size` samples."""
    return np.arange(max_size + -max_size % STRIDE, dtype=_U32)


@cache_dispatch
@kernel(allocates=True, nogil=True)
def search_markets(
    store: SampleStore, max_size: int, users: np.ndarray, out: np.ndarray, distances: np.ndarray
) -> None:
    """Write the outputs for `users` to `out`, and the measured seats' nearest distances to `distances`."""
    keys = create_keys(max_size)
    buffers = create_vote_buffers(max_size, max_size, store.n_classes)
    _predict_markets(store, users, keys, np.empty_like(keys), buffers, out)
    compute_nearest_distances(store, users, distances)
