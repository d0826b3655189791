"""Render a frame from the middle of an episode of each environment, for the pages in docs/environments/."""

from pathlib import Path
from typing import Any

import pettingzoo
from pettingzoo.utils import BaseParallelWrapper
from PIL import Image

import compete_env as ce
from compete_env import baselines

OUTPUT_DIRECTORY = Path(__file__).parent / "images"
EPISODE_FRACTION = 0.75
# By page: the environment's name, its players and its settings.
SCENES: dict[str, tuple[str, list[Any], dict[str, Any]]] = {
    "prediction": ("Prediction", [ce.KNN()] * 4, {"alpha": 8, "max_cycles": 1000}),
    "recommendation": (
        "Recommendation",
        [ce.MatrixFactorization(), ce.Thompson(), ce.Greedy()],
        {"max_cycles": 20_000},
    ),
    "strategy": (
        "Strategy",
        [baselines.ExploreThenSelect(), baselines.Always(), baselines.Random()],
        {"alpha": 4},
    ),
    "pricing": ("Pricing", [baselines.TwoPrices(), baselines.ConstantPrice(0.5)], {}),
    "data-purchase": (
        "DataPurchase",
        [baselines.NoveltyBuyer(), baselines.NoveltyBuyer(price=0.3, novelty=1)],
        {},
    ),
}


class EarlyTruncation(BaseParallelWrapper):
    """Truncates an episode after `EPISODE_FRACTION` of its rounds."""

    def step(self, actions: dict[str, Any]) -> tuple[Any, ...]:
        observations, rewards, terminations, truncations, infos = super().step(actions)
        is_truncated = self.unwrapped.statistics()["rounds"] >= EPISODE_FRACTION * self.unwrapped.max_cycles
        return observations, rewards, terminations, dict.fromkeys(truncations, is_truncated), infos


for page, (name, players, settings) in SCENES.items():
    env_id = f"compete_env/{name}-v0"
    env = pettingzoo.make("parallel", env_id, n_agents=len(players), render_mode="rgb_array", **settings)
    ce.play(EarlyTruncation(env), players, seed=0)
    path = OUTPUT_DIRECTORY / f"environment-{page}.png"
    Image.fromarray(env.render()).save(path, optimize=True)
    print("Saved", path)
