"""`compete-env demo`."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from compete_env._core.plotting import PALETTE, create_figure, draw_heat_map
from compete_env.agents import KNN
from compete_env.cli.output import print_table, print_text
from compete_env.data import Dataset, load
from compete_env.market.competition import compete
from compete_env.market.streams import derive_market_seeds

_ALPHAS = (0, 2, 8)
_AGENT_COUNTS = (1, 2, 4, 8, 16, 32, 64)
_ROUNDS = 1000
_REPLICATES = 5


@dataclass
class Command:
    """Demonstrate specialization of nearest-neighbor predictors on handwritten digits. Runs offline."""

    out: Path = Path("figures")
    """The output directory for the figures."""
    seed: int = 0
    """The random seed."""

    def run(self) -> None:
        """Run the competitions, print a table, and save two figures."""
        self.out.mkdir(parents=True, exist_ok=True)
        print_text("Predictors compete for users, and only the winner learns from each one.")
        print_text("Alpha is how well users pick a correct predictor.\n")
        data = load("digits")
        figures = {
            "demo-specialization.png": self._plot_specialization(data),
            "demo-quality.png": self._plot_quality(data),
        }
        for name, figure in figures.items():
            figure.savefig(self.out / name, dpi=110)
            print_text(f"Saved {self.out / name}")

    def _plot_specialization(self, data: Dataset) -> Any:
        """Run one competition on `data` for each alpha, print their metrics, and return the heat maps."""
        results = [
            compete(data, [KNN()] * 4, alpha=alpha, rounds=_ROUNDS, seed=self.seed) for alpha in _ALPHAS
        ]
        print_table(
            f"4 agents on digits, {_ROUNDS:,} rounds",
            ("alpha", "user quality", "population accuracy", "specialization"),
            [
                (alpha, result.user_quality, result.population_quality.mean(), result.specialization_index())
                for alpha, result in zip(_ALPHAS, results)
            ],
        )
        tables = [result.specialization().to_numpy() for result in results]
        figure, (axes,) = create_figure(1, len(_ALPHAS), size=(3.1, 3.3))
        for ax, alpha, table in zip(axes, _ALPHAS, tables):
            label = "accuracy less the agents' mean" if ax is axes[-1] else None
            draw_heat_map(ax, table, data.classes, range(4), label=label, limit=np.abs(tables).max())
            ax.set(title=f"alpha = {alpha}", xlabel="agent", ylabel="digit" if ax is axes[0] else "")
        figure.suptitle("The better users choose, the more predictors specialize")
        return figure

    def _plot_quality(self, data: Dataset) -> Any:
        """Return a figure of user quality and population accuracy on `data`, by agent count and alpha."""
        figure, (axes,) = create_figure(1, 2, size=(4.6, 3.4))
        for alpha, color in zip(_ALPHAS, PALETTE):
            metrics = np.zeros((_REPLICATES, len(_AGENT_COUNTS), 2))
            for replicate, seed in enumerate(derive_market_seeds(self.seed, _REPLICATES)):
                for index, n_agents in enumerate(_AGENT_COUNTS):
                    result = compete(data, [KNN()] * n_agents, alpha=alpha, rounds=_ROUNDS, seed=seed)
                    metrics[replicate, index] = result.user_quality, result.population_quality.mean()
            means = metrics.mean(0)
            standard_errors = metrics.std(0, ddof=1) / _REPLICATES**0.5
            for ax, mean, standard_error in zip(axes, means.T, standard_errors.T):
                ax.errorbar(
                    _AGENT_COUNTS, mean, standard_error, color=color, marker="o", label=f"alpha = {alpha}"
                )
        for ax, title in zip(axes, ("Quality that users get", "Accuracy on the population")):
            ax.set(xscale="log", xlabel="agents", title=title, ylim=(0, 1.02))
            ax.set_ylabel("mean ± standard error")
            ax.set_xticks(_AGENT_COUNTS, map(str, _AGENT_COUNTS))
            ax.minorticks_off()
        axes[0].legend(frameon=False)
        return figure
