"""Routers, which send each prompt to a cheap or an expensive language model, compete on quality and price.

Usage: python routers.py [FILE]. FILE is JSON Lines with a `prompt` and the scores `mixtral` and `gpt4`.
Without a file, the scores are simulated.
"""

import sys
from collections import Counter

import numpy as np
import pandas as pd

import compete_env as ce


class Router:
    def __init__(self, min_gain):  # It calls gpt4 if a word of the prompt predicts a larger gain in score.
        self.min_gain, self.totals, self.counts = min_gain, Counter(), Counter()

    def learn(self, prompts, targets):
        for prompt, scores in zip(prompts, targets):
            self.totals.update(dict.fromkeys(prompt.split(), scores["gpt4"] - scores["mixtral"]))
            self.counts.update(set(prompt.split()))

    def predict(self, prompts):
        gains = [max(self.totals[w] / (self.counts[w] + 20) for w in prompt.split()) for prompt in prompts]
        return ["gpt4" if gain > self.min_gain else "mixtral" for gain in gains]


if len(sys.argv) > 1:
    table = pd.read_json(sys.argv[1], lines=True)
else:
    table = pd.DataFrame({"prompt": ["algebra", "physics", "history", "cooking"] * 500})
    difficulty = np.random.default_rng(0).random(len(table))
    table = table.assign(mixtral=1 * (difficulty < [0.3, 0.4, 0.85, 0.9] * 500), gpt4=1 * (difficulty < 0.9))
data = ce.Dataset(table["prompt"], table[["mixtral", "gpt4"]], task="generation", name="model scores")
quality = ce.PerOutput(lambda prompt, scores, model: scores[model])
price = ce.PerOutput(lambda prompt, scores, model: {"mixtral": 0.05, "gpt4": 0.3}[model])
firms = {"mixtral": Router(np.inf), "gpt4": Router(-np.inf), "thrifty": Router(0.3), "eager": Router(0.1)}
result = ce.compete(data, firms, alpha=4, quality=quality, price=price, seed_size=50, seed=0)
result.plot_shares(window=300).savefig("routers.png")
print(result, "Saved routers.png", sep="\n")
