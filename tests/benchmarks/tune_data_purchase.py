"""Tune the baselines of DataPurchase-v0 by grid search: python tests/benchmarks/tune_data_purchase.py.

Each candidate plays the same episodes on the training users of digits, against the default rival. The best
of each family is then scored on other episodes, with held-out users.
"""

import itertools

import pettingzoo

import compete_env as ce
from compete_env.envs.baselines import ConfidencePricer, NoveltyBuyer, RandomActions

ENV_ID = "compete_env/DataPurchase-v0"
PRICES = [step / 10 for step in range(11)]
NOVELTIES = 0.0, 0.25, 0.3, 0.35, 0.4, 0.45, 1.0
CONFIDENCES = 0.55, 0.6, 0.65, 0.7


def compute_returns(env, policy, seed, episodes):
    """Return the episode returns of `policy` in seat 0, against a rival that acts at random."""
    frame = ce.play(env, [policy, RandomActions(env.action_space("agent_1"))], seed=seed, episodes=episodes)
    return frame.reward[frame.seat == "agent_0"]


def main():
    train_env, test_env = (pettingzoo.make("parallel", ENV_ID, split=split) for split in ("train", "test"))
    families = [
        [RandomActions(train_env.action_space("agent_0"))],
        [NoveltyBuyer(price, novelty=1) for price in PRICES],
        [NoveltyBuyer(*values) for values in itertools.product(PRICES, NOVELTIES)],
        [
            ConfidencePricer(*values)
            for values in itertools.product(PRICES[3:8], PRICES[4:9], CONFIDENCES, NOVELTIES[2:5])
        ],
    ]
    for candidates in families:
        best = max(candidates, key=lambda policy: compute_returns(train_env, policy, 0, 256).mean())
        returns = compute_returns(test_env, best, 1, 4096)
        print(f"{returns.mean():6.2f} ± {returns.sem():.2f}  {best}, the best of {len(candidates)}")


if __name__ == "__main__":
    main()
