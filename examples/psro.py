"""Policy-space response oracles (PSRO) for two firms with different costs: python psro.py [--steps N].

Each iteration trains a best response for each seat against the other seat's equilibrium mixture.
"""

import argparse

import compete_env as ce

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=1_000_000, help="for each best response")
parser.add_argument("--iterations", type=int, default=2)
args = parser.parse_args()

env_id = "compete_env/Pricing-v0"
settings = {"cost": ce.PerAgent([0, 0.2]), "max_cycles": 100}
baselines = {"constant": ce.baselines.ConstantPrice(0.5), "switch": ce.baselines.TwoPrices()}
payoffs = ce.payoffs(env_id, baselines, episodes=200, split="train", **settings)
for iteration in range(args.iterations):
    equilibrium = payoffs.equilibrium()
    mixtures = [
        ce.OneOf(payoffs.policies.values(), mixture.values()) for mixture in equilibrium.seat_mixtures
    ]
    for seat, rivals in enumerate(([None, mixtures[1]], [mixtures[0], None])):
        policy = ce.train_policy(
            env_id, steps=args.steps, seed=2 * iteration + seat, rivals=rivals, **settings
        )
        payoffs.add_policy(f"response {iteration} of seat {seat}", policy)
    regret = payoffs.regret(equilibrium)
    print(f"Iteration {iteration}: a seat gains {regret:.2f} by leaving the previous equilibrium")

print("Equilibrium on training users:", payoffs.equilibrium())
