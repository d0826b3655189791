"""Does a poorly served group leave permanently?

The users of each digit form a group, whose trust rises after a correct prediction and falls after an error.
A user visits with probability equal to the group's trust, or to `floor` if that is higher.
"""

import compete_env as ce

data = ce.load("digits")


class TrustChoice:
    def __init__(self, floor):
        self.floor, self.trust = floor, [1.0] * 10

    def probabilities(self, qualities, user, round):
        return [max(self.trust[data.targets[user]], self.floor)]

    def learn(self, user, seat, quality):
        group = data.targets[user]
        if seat >= 0:  # A correct prediction adds 0.05 to the trust, and an error divides it by 4.
            self.trust[group] = min(self.trust[group] + 0.05, 1) if quality else self.trust[group] / 4


def simulate_retention(seed, floor):
    rules = {"choice": TrustChoice(floor), "replace": True}
    return ce.compete(data, [ce.KNN(10)], rounds=6000, seed=seed, record_every=250, **rules).history


table = ce.study(simulate_retention, floor=[0, 0.02, 0.1], replicates=30)
last_rows = table.query("round == 6000")
last_rows = last_rows.assign(served_user_quality=last_rows["user_quality"] / last_rows["served"])
measures = ["served", "served_user_quality", "user_quality", "population_quality"]
print(last_rows.groupby("floor")[measures].mean())
ce.plot_sweep(table, "served", title="Users who still come").savefig("retention.png")
print("Saved retention.png")
