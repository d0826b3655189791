"""`compete-env evolve`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from compete_env._core.progress import show_progress
from compete_env.cli.options import DataOptions, NoDefaultHint, check_figure_path, parse_seats
from compete_env.cli.output import print_json, print_table, print_text, save_figure
from compete_env.experiments.specs import TFIDF_SPEC, parse_firm, parse_value
from compete_env.market.population.evolve import evolve

_PARSED_RULES = "quality", "alpha", "bias", "epsilon", "outside_option", "choice", "seed_size"


@dataclass
class Command:
    """Simulate a whole population. In each period all users choose among the firms, which then refit."""

    source: DataOptions = field(default_factory=DataOptions)
    firms: NoDefaultHint[tuple[str, ...]] = ()
    """One firm for each seat, or one for all: linear (default), 'tree(max_depth=3)', forest, module:Class.

    A `name=` prefix sets the firm's name."""
    n_firms: NoDefaultHint[int | None] = None
    """The number of firms, if --firms has a single value. Default: 4."""
    periods: int = 20
    """The number of periods. In each, the users choose and the firms refit."""
    by: NoDefaultHint[str | None] = None
    """A grouping of users whose groups each choose as one. By default each user chooses individually."""
    quality: NoDefaultHint[str | None] = None
    """The quality metric: 'squared' or 'absolute' error, or 'brier' or 'log' score."""
    alpha: NoDefaultHint[str | None] = None
    """The inverse temperature of the users' softmax choice over quality. Default: inf."""
    bias: NoDefaultHint[str | None] = None
    """An offset for each firm's logit: PerAgent or PerGroup."""
    epsilon: NoDefaultHint[str | None] = None
    """The fraction of users who choose a firm uniformly at random."""
    outside_option: NoDefaultHint[str | None] = None
    """The quality that a user assigns to choosing no firm."""
    choice: NoDefaultHint[str | None] = None
    """A custom choice rule, as module:function, that maps qualities and previous usage to new usage."""
    batch: NoDefaultHint[int | None] = None
    """The number of rows sampled at random in each period. Default: all rows."""
    memory: float = 0.0
    """The fraction of its previous sample weights that a firm retains in each period."""
    train_on: Literal["won", "contested"] = "won"
    """Train on the users that a firm won, or on contested users, which makes each refit a best response."""
    turn: NoDefaultHint[int | None] = None
    """The number of consecutive periods in which one firm refits before the next, or 0 to refit all at once.

    Default: 1 with --train-on contested, otherwise 0."""
    seed_size: NoDefaultHint[str | None] = None
    """The number of rows in each firm's initial training set. Default: 3."""
    seed: NoDefaultHint[int | None] = None
    """The random seed. By default one is generated and printed."""
    plot: NoDefaultHint[Path | None] = None
    """Save a figure of market shares, quality and each group's shares to this path."""
    json: bool = False
    """Print the results as JSON."""

    def run(self) -> None:
        """Run the simulation and print its result."""
        check_figure_path("--plot", self.plot)
        settings: dict[str, Any] = {
            name: parse_value(text) for name in _PARSED_RULES if (text := getattr(self, name))
        }
        settings |= {
            name: getattr(self, name) for name in ("periods", "by", "batch", "memory", "train_on", "turn")
        }
        data = self.source.load(summarize=not self.json)
        if data.task == "generation" and not self.firms:
            raise ValueError("--task generation has no default firm: name each one as module:Class")
        default_firm = TFIDF_SPEC if self.source.text else "linear"
        firms = parse_seats(
            self.firms, self.n_firms, "firms", lambda text: parse_firm(text or default_firm, data.task)
        )
        with show_progress("Evolving") as report_progress:
            result = evolve(data, firms, seed=self.seed, progress=report_progress, **settings)  # type: ignore[arg-type]
        by = self.by or self.source.get_default_grouping(data)
        group_shares = result.group_shares(by)
        if self.json:
            tables = {
                "history": result.history.to_dict("records"),
                "group_shares": group_shares.to_dict("index"),
            }
            print_json({"title": result.title, "seed": result.seed, **result.measures(by), **tables})
        else:
            print_text(f"{result}\n")
            print_table(
                "Who serves whom", [group_shares.index.name, *group_shares], group_shares.itertuples()
            )
        if self.plot:
            save_figure(result.plot(by), self.plot, print_path=not self.json)
