"""`compete-env tournament`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Literal

from compete_env.cli.options import (
    DataOptions,
    NoDefaultHint,
    RuleOptions,
    StudyOptions,
    check_figure_path,
    parse_agent_or_default,
    parse_rule_options,
    split_name,
)
from compete_env.cli.output import print_json, print_text
from compete_env.data import Dataset, Preferences
from compete_env.experiments.storage.table_files import format_csv
from compete_env.experiments.tournament import tournament

_MLP_SPEC = "MLP=MLP(lr=0.01, retrain_every=8)"  # the paper's hyperparameters need thousands of rows
_DEFAULT_AGENTS = {
    "classification": ("KNN", "Logistic", _MLP_SPEC),
    "regression": ("KNN", "OLS", _MLP_SPEC),
    "recommendation": ("MatrixFactorization", "Thompson", "Greedy"),
}


@dataclass
class Command:
    """Rank agents in a round-robin tournament. Each pair plays in both seat orders on the same users."""

    source: DataOptions = field(default_factory=DataOptions)
    agents: NoDefaultHint[tuple[str, ...]] = ()
    """Two or more agents, each with an optional `name=` prefix: knn, 'MLP(hidden=16)', module:Class.

    Default: three built-in agents for the task."""
    rounds: NoDefaultHint[int | None] = None
    """The number of rounds in each game. Default: 2,000, or all available users if fewer."""
    split: NoDefaultHint[Literal["train", "test"] | None] = None
    """Whether policies play on the training users or the held-out (test) users. Default: test."""
    replicates: int = 10
    """The number of seeds for each pair, over which the confidence intervals are computed."""
    study: StudyOptions = field(default_factory=StudyOptions)
    csv: NoDefaultHint[Path | None] = None
    """Save a CSV table of all games to this path."""
    plot: NoDefaultHint[Path | None] = None
    """Save a heat map of each agent's share or reward against each rival to this path."""
    json: bool = False
    """Print the results as JSON."""
    rules: RuleOptions = field(default_factory=RuleOptions)
    """The market's rules."""

    def run(self) -> None:
        """Run the tournament and print its standings."""
        check_figure_path("--plot", self.plot)
        output_paths = [path for path in (self.csv, self.plot) if path]
        for path in output_paths:
            if path.exists() and _is_data_file(path, self.source.data):
                raise ValueError(
                    f"output path {path} would overwrite the data itself (--data): choose another path"
                )
            path.parent.mkdir(parents=True, exist_ok=True)
        with self.study.start_workers() as options:
            rules = parse_rule_options(self.rules)
            if self.split:
                rules["split"] = self.split
            data = self.source.load(summarize=not self.json)
            agents = self._parse_entrants(data)
            standings = tournament(
                data, agents, rounds=self.rounds, replicates=self.replicates, **options, **rules
            )
        if self.json:
            tables = {"ranking": standings.ranking, "pairs": standings.pairs}
            records = {name: table.reset_index().to_dict("records") for name, table in tables.items()}
            print_json({"title": standings.title, **records})
        else:
            print_text(str(standings))
        if self.csv:
            self.csv.write_text(format_csv(standings.games), encoding="utf-8", newline="")
        if self.plot:
            standings.plot().savefig(self.plot)
        if not self.json:
            for path in output_paths:
                print_text(f"Saved {path}")

    def _parse_entrants(self, data: Dataset | Preferences) -> dict[str, object]:
        """Return the agents of `--agents` by name, or the default agents for the task of `data`."""
        if not self.agents and (self.source.text or data.task not in _DEFAULT_AGENTS):
            raise ValueError("--text and --task generation have no default entrants: name them with --agents")
        entrants = {}
        for text in self.agents or _DEFAULT_AGENTS[data.task]:
            name, spec = split_name(text)
            name = name or _strip_module_prefix(text)
            if name in entrants:
                raise ValueError(
                    f"two agents are called {name!r}: give each a unique name, as in name={spec}"
                )
            entrants[name] = parse_agent_or_default(spec, data)
        return entrants


def _is_data_file(path: Path, data: str) -> bool:
    """Return whether the existing file `path` is the one that `data`, the value of `--data`, names."""
    data_path = Path(data).expanduser()
    return data_path.exists() and path.samefile(data_path)


def _strip_module_prefix(spec: str) -> str:
    """Return the agent `spec` without its `module:` prefix, if it has one."""
    return spec.partition(":")[2] if ":" in spec.partition("(")[0] else spec
