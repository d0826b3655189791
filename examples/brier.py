"""Do agents still specialize if users choose by the Brier score of probabilities instead of by accuracy?"""

import compete_env as ce

agents = {"5-NN": ce.KNN(5), "logistic": ce.Logistic()}
table = ce.sweep("digits", agents, n_agents=4, alpha=[0, 1, 2, 4, 8], quality=[None, "brier"], replicates=20)
print(table.pivot_table("niche_index", ["agent", table["quality"].map(str)], "alpha").round(2))

ce.plot_sweep(table, "niche_index", x="alpha").savefig("brier.png")
print("Saved brier.png")
