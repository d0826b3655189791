"""`compete-env sweep`."""

from dataclasses import dataclass, field
from pathlib import Path
from typing import Annotated, Literal

import tyro

from compete_env.cli.commands.study import defer_warnings, print_results, unwrap_single_value
from compete_env.cli.options import (
    NO_DEFAULT_HINT,
    DataOptions,
    NoDefaultHint,
    RuleAxes,
    StudyOptions,
    parse_agent_or_default,
    parse_rule_options,
)
from compete_env.cli.output import print_text
from compete_env.cli.settings_file import apply_settings_file
from compete_env.experiments.sweep import TEST_SAMPLE, sweep

_DEFAULT_AGENT_COUNTS = [1, 2, 4, 8, 16]
_PRINTED_MEASURES = ("user_quality", "population_quality", "concentration")


class _DefaultString(str):
    """Marks a default value, to distinguish it from an equal argument, which overrides the settings file."""


@dataclass
class Command:
    """Run a grid of competitions. An option with several values is an axis. Repeat the command to resume."""

    settings: Annotated[tyro.conf.Positional[Path | None], NO_DEFAULT_HINT] = None
    """A TOML file of these options, such as `alpha = [0, 2]`. The command line overrides it."""
    source: DataOptions = field(default_factory=lambda: DataOptions(_DefaultString(DataOptions.data)))
    agent: NoDefaultHint[list[str] | None] = None
    """The agent in every seat, such as knn, 'MLP(hidden=16)', ols, logistic or module:Class.

    Default: knn; tfidf with --text; mf (matrix factorization) in the recommender market."""
    n_agents: NoDefaultHint[list[int] | None] = None
    """The number of seats. Default: 1 2 4 8 16."""
    rounds: NoDefaultHint[int | None] = None
    """The number of rounds in each run. Default: 2,000, limited to what every grid cell's data allows."""
    replicates: NoDefaultHint[int | None] = None
    """The number of runs for each grid cell. Default: 5."""
    by: NoDefaultHint[str | None] = None
    """The grouping of users for the reported metrics. Default: the first of --groups, or else classes."""
    test_sample: NoDefaultHint[int | Literal["all"] | None] = None
    """The number of held-out users that each replicate samples for its measures, or all. Default: 2,000."""
    study: StudyOptions = field(default_factory=StudyOptions)
    json: bool = False
    """Print every run as JSON."""
    rules: RuleAxes = field(default_factory=RuleAxes)
    """The market's rules."""

    def run(self) -> int:
        """Run the sweep and print its results. Return the exit status, which is 1 if any run failed."""
        command = apply_settings_file(self, "sweep", self.settings) if self.settings else self
        return command._run_sweep()

    def _run_sweep(self) -> int:
        with self.study.start_workers() as options, defer_warnings():
            rules = parse_rule_options(self.rules)
            data = self.source.load(summarize=not self.json)
            agent_specs = [""] if self.agent is None else self.agent
            agents = [parse_agent_or_default(spec, data) for spec in agent_specs]
            sample_size = None
            if self.test_sample != "all":
                sample_size = TEST_SAMPLE if self.test_sample is None else self.test_sample
            options |= {name: unwrap_single_value(values) for name, values in rules.items()}
            options |= {
                "n_agents": _DEFAULT_AGENT_COUNTS if self.n_agents is None else self.n_agents,
                "rounds": self.rounds,
                "replicates": 5 if self.replicates is None else self.replicates,
                "test_sample": "auto" if self.test_sample is None else sample_size,
            }
            by = self.by or self.source.get_default_grouping(data)
            table = sweep(data, unwrap_single_value(agents), by=by, **options)

            is_measured = "population_quality" in table
            if not self.json and is_measured and sample_size and sample_size < getattr(data, "n_test", 0):
                print_text(f"Each replicate is measured on a sample of {sample_size:,} held-out users.")
            title = f"{len(table):,} runs of {table['rounds'].iloc[0]:,} rounds"
            measures = [name for name in _PRINTED_MEASURES if is_measured or name != "population_quality"]
            if "served" in table and table["served"].min() < 1:
                measures.append("served")
            if "price" in rules and "user_surplus" in table:
                measures.append("user_surplus")
            if not self.json:
                table = table.drop(columns="rounds")
            return print_results(table, title, measures, self.study.out, as_json=self.json)
