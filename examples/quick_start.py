"""Four nearest-neighbor predictors compete for handwritten digits, and specialize."""

from pathlib import Path

import compete_env as ce

data = ce.load("digits")
result = ce.compete(data, [ce.KNN()] * 4, alpha=4, seed=0)
print(result)
print(result.specialization().round(2))

Path("figures").mkdir(exist_ok=True)
result.plot().savefig("figures/quick_start.png")
print("Saved figures/quick_start.png")
