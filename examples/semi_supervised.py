"""Can an agent benefit from the unlabeled features of users whom it does not win?

One of 16 agents adds each user within `radius` of its training rows, with its own prediction as the label.
"""

import numpy as np

import compete_env as ce


class SelfTraining:
    def __init__(self, radius):
        self.radius, self.X, self.y = radius, np.empty((0, 64)), np.empty(0, int)

    def learn(self, X, y):  # Prepend, so that argmin prefers a true label to the same user's pseudo-label.
        self.X, self.y = np.r_[X, self.X], np.r_[y, self.y]

    def predict(self, X):
        distances = np.array([np.linalg.norm(self.X - x, axis=1) for x in X])
        labels, is_near = self.y[distances.argmin(1)], distances.min(1) < self.radius
        self.X, self.y = np.r_[self.X, X[is_near]], np.r_[self.y, labels[is_near]]
        return labels


def run_trial(seed, radius):
    return ce.compete("digits", [SelfTraining(radius)] + [ce.KNN()] * 15, rounds=600, seed=seed).seats[:1]


table = ce.study(run_trial, radius=[0, 1, 1.5, 2, 2.5], replicates=30)
print(table.groupby("radius")[["share", "population_quality"]].agg(["mean", "sem"]).round(3))
ce.plot_sweep(table, "population_quality", title="Radius 0 is plain 1-NN").savefig("semi_supervised.png")
print("Saved semi_supervised.png")
