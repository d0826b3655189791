"""Three built-in recommenders and a custom one compete for users, who choose by a bandit algorithm."""

from pathlib import Path

import numpy as np

import compete_env as ce


class MostPopular:
    """Recommends the item with the highest overall click-through rate to every user."""

    def reset(self, task, rng):
        self.impressions, self.clicks = np.ones((2, task.n_items))

    def recommend(self, user):
        return int(np.argmax(self.clicks / self.impressions))

    def learn(self, user, item, click):
        self.impressions[item] += 1
        self.clicks[item] += click


agents = [ce.MatrixFactorization(), ce.Thompson(), ce.Greedy(), MostPopular()]
result = ce.compete(ce.Preferences.low_rank(), agents, rounds=100_000, seed=0)
print(result)

Path("figures").mkdir(exist_ok=True)
result.plot().savefig("figures/recommenders.png")
print("Saved figures/recommenders.png")
