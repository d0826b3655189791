"""Random streams by role. Each role has its own stream, so that a change to one leaves the others alone."""

from typing import Any

import numpy as np

from compete_env._core.checks import check_int
from compete_env._core.generators import create_generators
from compete_env._core.jit import kernel
from compete_env._core.random import draw_bits, draw_uniform

# The numbers of the roles determine every trajectory. Add new roles at the end.
USERS, SEEDS, CONTROLS, CHOICES, FEEDBACK, NOISE, LABELS, CLICKS, ALPHAS = range(9)
AGENTS, POLICIES, USER_RULE, NEXT_EPISODE, SOURCES = range(9, 14)
AGENT_MEMBERS, POLICY_MEMBERS, PREFERENCES, BATCHES = range(14, 18)
GAME_DRAWS, WRAPPERS, FEEDBACK_RULE = range(18, 21)


def resolve_seed(seed: int | None) -> int:
    """Return `seed` after checking it, or for None a new seed from the operating system."""
    return int(np.random.default_rng().integers(2**32)) if seed is None else check_int("seed", seed)


def derive_market_seeds(seed: int, n_markets: int) -> list[int]:
    """Return a seed for each of `n_markets` markets. The first is `seed`, and the others are hashes of it.

    Consecutive seeds would make the markets of `seed` and of `seed + 1` overlap in all but one.
    """
    return [seed, *_hash_market_seeds(seed, n_markets)[1:].tolist()]


def derive_episode_keys(seed: int, n_markets: int = 1) -> np.ndarray:
    """Return the key of each seed in `derive_market_seeds`. An episode's streams derive from its key."""
    return _convert_seeds_to_keys(_hash_market_seeds(seed, n_markets))


def get_reset_keys(seed: Any, last_keys: np.ndarray, n_markets: int) -> np.ndarray:
    """Return the keys for a `reset` of `n_markets` markets.

    Args:
        seed: One seed for all markets, None, or a sequence with a seed or None for each market. A market
            with None continues from its last key, or has a new seed if there is none.
        last_keys: The keys of the last episode, or an empty array before the first.
        n_markets: The number of markets.

    Raises:
        ValueError: If `seed` is a sequence whose length is not `n_markets`.
    """
    if seed is None and len(last_keys):
        return derive_role_keys(last_keys, NEXT_EPISODE)
    if np.ndim(seed) == 0:
        return derive_episode_keys(resolve_seed(seed), n_markets)
    if len(seed) != n_markets:
        raise ValueError(f"seed has {len(seed)} values for {n_markets} markets")
    keys = get_reset_keys(None, last_keys, n_markets)
    for market_index, market_seed in enumerate(seed):
        if market_seed is not None:
            keys[market_index] = derive_episode_keys(check_int("seed", market_seed))[0]
    return keys


def derive_reserved_keys(n_markets: int) -> np.ndarray:
    """Return keys for evaluating a policy. They are negative, so no seed leads to them in any episode."""
    return ~_convert_seeds_to_keys(np.arange(n_markets, dtype=np.int64))


def _hash_market_seeds(seed: int, n_markets: int) -> np.ndarray:
    """Return `derive_market_seeds(seed, n_markets)` modulo 2**63, as an array."""
    seeds = np.empty(n_markets, np.int64)
    _fill_market_seeds(seed % 2**63, seeds)
    return seeds


@kernel()
def _fill_market_seeds(seed: int, seeds: np.ndarray) -> None:
    for market in range(len(seeds)):
        seeds[market] = draw_bits(draw_bits(0, seed), market) if market else seed


@kernel()
def _fill_episode_keys(seeds: np.ndarray, keys: np.ndarray) -> None:
    for market, seed in enumerate(seeds):
        keys[market] = draw_bits(draw_bits(0, seed), 0)


def _convert_seeds_to_keys(seeds: np.ndarray) -> np.ndarray:
    """Return the key of the first episode for each of `seeds`."""
    keys = np.empty_like(seeds)
    _fill_episode_keys(seeds, keys)
    return keys


def derive_role_keys(keys: np.ndarray, role: int) -> np.ndarray:
    """Return the key of the stream `role` for each of `keys`."""
    role_keys = np.empty_like(keys)
    _fill_role_keys(keys, role, role_keys)
    return role_keys


@kernel()
def _fill_role_keys(keys: np.ndarray, role: int, role_keys: np.ndarray) -> None:
    for market, key in enumerate(keys):
        role_keys[market] = draw_bits(key, role)


def draw_seat_uniforms(keys: np.ndarray, role: int, seat: int, index: int = 0) -> np.ndarray:
    """Return, for each of `keys`, the uniform sample at `index` in the stream of `role` and `seat`."""
    samples = np.empty(len(keys))
    _fill_seat_uniforms(keys, role, seat, index, samples)
    return samples


@kernel()
def _fill_seat_uniforms(keys: np.ndarray, role: int, seat: int, index: int, samples: np.ndarray) -> None:
    for market, key in enumerate(keys):
        samples[market] = draw_uniform(draw_bits(draw_bits(key, role), seat), index)


def create_generator(key: int, role: int, index: int = 0) -> np.random.Generator:
    """Return a NumPy generator for code outside the kernels, such as the agent in seat `index`."""
    return np.random.default_rng(draw_bits(draw_bits(int(key), role), index))


def create_role_generators(keys: np.ndarray, role: int, index: int) -> list[np.random.Generator]:
    """Return `create_generator(key, role, index)` for each of `keys`."""
    return create_generators(derive_role_keys(derive_role_keys(keys, role), index))
