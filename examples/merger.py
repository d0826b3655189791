"""Does a merger help users? Each market is copied at round 100, and in the copy some firms share data."""

import compete_env as ce

MERGERS = {"two of four": ((0, 1),), "two pairs": ((0, 1), (2, 3)), "all four": ((0, 1, 2, 3),)}


def simulate_merger(seed, alpha, merged):
    market = ce.Competition("digits", [ce.KNN()] * 4, seed=seed, alpha=alpha).run(100)
    merged_market = market.copy().change(alliances=MERGERS[merged])
    baseline_quality = market.run().result().qualities[100:].mean()
    merged_quality = merged_market.run().result().qualities[100:].mean()
    return {"user_quality_gain": merged_quality - baseline_quality}


table = ce.study(simulate_merger, alpha=[0, 1, 2, 3, 4, 8], merged=list(MERGERS), replicates=30)
print(table.pivot_table("user_quality_gain", "merged", "alpha").round(3))
figure = ce.plot_sweep(table, "user_quality_gain", x="alpha", title="The effect of a merger on user quality")
figure.savefig("merger.png")
print("Saved merger.png")
