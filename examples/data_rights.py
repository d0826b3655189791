"""Does a right to data portability or a right to deletion help an entrant more?

When the entrant arrives, a fraction of the incumbent's users either copy their rows to the entrant, or
delete them from the incumbent's training data.
"""

import numpy as np

import compete_env as ce


def simulate_entry(seed, right, switching_cost, fraction):
    rules = {"alpha": 4, "replace": True, "switching_cost": switching_cost}
    market = ce.Competition("digits", {"incumbent": ce.KNN()}, rounds=6000, seed=seed, **rules).run(3000)
    entrant = market.enter(ce.KNN())
    users = np.random.default_rng(seed).permutation(np.unique(market.get_training_rows("incumbent")))
    claimants = users[: round(fraction * len(users))]
    if right == "portability":
        market.add_training_rows(entrant, claimants)
    else:
        market.delete_training_rows("incumbent", claimants)
    return {"entrant_share": market.run().shares(window=3000)[entrant]}


grid = {"right": ["portability", "deletion"], "switching_cost": [0, 1], "fraction": [0, 0.1, 0.5, 0.9, 1]}
table = ce.study(simulate_entry, **grid, replicates=10, n_jobs=1)
for baseline in (None, {"fraction": 0}, {"right": "deletion"}):
    print(f"{baseline=}", ce.summarize_sweep(table, "entrant_share", baseline=baseline).round(3).to_string())
figure = ce.plot_sweep(table, "entrant_share", x="fraction", baseline={"fraction": 0}, confidence_level=0.95)
figure.axes[0].set(title="A fraction of the users claim a right", ylim=(-0.01, 0.19))
figure.savefig("data_rights.png")
print("Saved data_rights.png")
