"""Compare two ways to refit in `evolve`: on the users that a firm won, or as a best response to rivals."""

import matplotlib.pyplot as plt
from sklearn.tree import DecisionTreeClassifier

import compete_env as ce

data = ce.load("digits")
firms = [DecisionTreeClassifier(max_depth=3)] * 3
figure, axes = plt.subplots(1, 2, figsize=(9, 3.4), layout="constrained")
for train_on, label in {"won": "learn from their own users", "contested": "best-respond"}.items():
    # With outside_option=0.5, a user selects a firm whose prediction is correct, or else no firm.
    result = ce.evolve(
        data, firms, periods=24, train_on=train_on, turn=1, outside_option=0.5, seed_size=50, seed=0
    )
    print(result, end="\n\n")
    axes[0].plot(range(1, 25), result.served, label=label)
    axes[1].plot(result.history.groupby("round")["population_quality"].mean())

axes[0].set(xlabel="period", ylabel="share of users served", ylim=(0, 1))
axes[1].set(xlabel="period", ylabel="a firm's mean held-out accuracy", ylim=(0, 1))
axes[0].legend(title="firms that", frameon=False)
figure.savefig("two_kinds_of_firm.png", dpi=100)
print("Saved two_kinds_of_firm.png")
