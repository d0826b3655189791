"""Runs many complete episodes between fixed players, in a vector."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

import numpy as np

from compete_env.envs.runner import GameRunner
from compete_env.envs.vector import MarketVector, concatenate_by_key

if TYPE_CHECKING:
    import pandas as pd

MAX_EPISODES = 1_000_000
_MAX_BATCH_MARKETS = 1024
_MAX_BATCH_ROUNDS = 4_000_000  # Summed over the markets of one batch.


def play_episodes(game: GameRunner, players: list[Any], keys: np.ndarray) -> dict[str, np.ndarray]:
    """Run one episode for each key, in batches of bounded size.

    Args:
        game: The game to play. It is cloned, and not modified.
        players: An agent template or a policy for each seat.
        keys: The random key of each episode.

    Returns:
        The episodes' statistics by name, with a row for each episode.
    """
    batch_size = min(max(_MAX_BATCH_ROUNDS // game.rounds, 1), _MAX_BATCH_MARKETS)
    no_actions = np.empty(0)
    batch_statistics = []
    for start in range(0, len(keys), batch_size):
        batch_keys = keys[start : start + batch_size]
        vector = MarketVector(game, len(batch_keys), players)
        vector.game.market.first_market_index = start
        vector.reset_from_keys(batch_keys)
        while vector.game.is_running:
            vector.step_markets(no_actions)
        batch_statistics.append(vector.statistics())
    return concatenate_by_key(batch_statistics)


def build_episode_table(
    statistics: dict[str, np.ndarray], seat_names: list[Any], seeds: list[int]
) -> pd.DataFrame:
    """Convert `statistics` of the episodes of `seeds` to a frame with a row for each episode and seat."""
    import pandas as pd

    episode_count = len(statistics["rewards"])
    seat_count = len(seat_names)
    columns = {
        "episode": np.arange(episode_count).repeat(seat_count),
        "seat": seat_names * episode_count,
        "reward": statistics["rewards"].ravel(),
        "share": statistics["market_share"].ravel(),
    }
    for name in ("user_quality", "served", "user_surplus"):
        columns[name] = statistics[name].repeat(seat_count)
    columns["seed"] = [seed for seed in seeds for _ in seat_names]
    return pd.DataFrame(columns)
