"""Run unmodified scikit-learn, torch and River models in one market. Requires the torch extra and River."""

from pathlib import Path

from river import naive_bayes
from sklearn.linear_model import SGDClassifier
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC
from torch import nn

import compete_env as ce


def main():
    agents = [
        SGDClassifier(),  # Refitted as its training set grows.
        make_pipeline(StandardScaler(), SVC()),  # A pipeline is refitted as a whole.
        naive_bayes.MultinomialNB(),  # Called through learn_one and predict_one.
        ce.TorchAgent(nn.Linear, lr=0.03, retrain_every=16),  # A factory of (n_features, n_outputs).
        ce.KNN(),
    ]
    result = ce.compete("digits", agents, rounds=500, seed=0)
    print(result)
    Path("figures").mkdir(exist_ok=True)
    result.plot().savefig("figures/library-models.png", dpi=110)


if __name__ == "__main__":
    main()
