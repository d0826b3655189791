"""`compete-env run`."""

from dataclasses import dataclass, field, fields
from pathlib import Path
from typing import Any

from compete_env._core.progress import show_progress
from compete_env.agents.protocols import get_agent_name
from compete_env.cli.events import EventOptions
from compete_env.cli.options import (
    DataOptions,
    NoDefaultHint,
    RuleOptions,
    check_figure_path,
    parse_agent_or_default,
    parse_rule_options,
    parse_seats,
)
from compete_env.cli.output import print_json, print_table, print_text, save_figure
from compete_env.market.competition import Competition
from compete_env.market.result import Result


@dataclass
class Command:
    """Run one competition and print its result."""

    source: DataOptions = field(default_factory=DataOptions)
    agents: NoDefaultHint[tuple[str, ...]] = ()
    """One agent for each seat, or one for all, such as knn, 'MLP(hidden=16)', ols or module:Class.

    A `name=` prefix sets the seat's name.

    Default: knn; tfidf with --text; mf (matrix factorization) in the recommender market."""
    n_agents: NoDefaultHint[int | None] = None
    """The number of seats, if --agents has a single value. Default: 4."""
    rounds: NoDefaultHint[int | None] = None
    """The number of rounds, each with one user. Default: 2,000, or all available users if fewer."""
    seed: NoDefaultHint[int | None] = None
    """The random seed. By default one is generated and printed."""
    record_every: NoDefaultHint[int | None] = None
    """Record each seat's metrics at this interval in rounds, and print the history."""
    events: EventOptions = field(default_factory=EventOptions)
    """Events during the run. Within a round, entries are applied first, then exits, then rule changes."""
    by: NoDefaultHint[str | None] = None
    """The grouping of users for the reported metrics. Default: the first of --groups, or else classes."""
    plot: NoDefaultHint[Path | None] = None
    """Save a figure of specialization, market shares and quality to this path."""
    json: bool = False
    """Print the results as JSON."""
    rules: RuleOptions = field(default_factory=RuleOptions)
    """The market's rules."""

    def run(self) -> None:
        """Run the competition and print its result."""
        check_figure_path("--plot", self.plot)
        rules = parse_rule_options(self.rules)
        data = self.source.load(summarize=not self.json)
        by = self.by or self.source.get_default_grouping(data)
        data.grouping(by)  # rejects an unknown grouping before the run starts
        agents = parse_seats(
            self.agents, self.n_agents, "agents", lambda text: parse_agent_or_default(text, data)
        )
        with show_progress("Competing") as report_progress:
            market = Competition(
                data,
                agents,
                rounds=self.rounds,
                seed=self.seed,
                record_every=self.record_every,
                progress=report_progress,
                **rules,
            )
            result = self.events.run_competition(market).result()
        if self.json:
            history = {"history": result.history.to_dict("records")} if self.record_every else {}
            print_json(_build_record(result, by) | history)
        else:
            if self.record_every:
                _print_history(result)
            _print_result(result, by)
        if self.plot:
            save_figure(result.plot(by), self.plot, print_path=not self.json)


def _build_record(result: Result, by: str | None) -> dict[str, Any]:
    """Return the JSON output for `result`, with specialization by the grouping `by`."""
    held_out = {}
    if _is_evaluated(result, by):
        specialization = result.specialization(by)
        held_out = {
            "population_quality": result.population_quality,
            "specialization": dict(zip(specialization.index, specialization.to_numpy())),
        }
    return {
        "data": result.data.name,
        "summary": result.data.summary(),
        "seats": result.seats["agent"].to_dict(),
        "agents": [get_agent_name(agent) for agent in result.agents],
        "rounds": result.rounds,
        "seed": result.seed,
        "events": result.events.to_dict("records"),
        "rules": {rule.name: getattr(result.rules, rule.name) for rule in fields(result.rules)},
        **result.measures(by),
        "market_share": result.market_share,
        **held_out,
    }


def _is_evaluated(result: Result, by: str | None) -> bool:
    """Return whether to report held-out measures. They call generators, so these need a grouping `by`."""
    return by is not None or result.data.task != "generation"


def _print_history(result: Result) -> None:
    history = result.history
    columns = [name.replace("_", " ") for name in history]
    print_table(
        "History: share and user quality are since the last record",
        columns,
        history.astype(object).fillna("").to_numpy(),
    )


def _print_result(result: Result, by: str | None) -> None:
    """Print the seats, events and measures of `result`, with specialization by the grouping `by`."""
    columns = {
        "seat": result.seats.index,
        "agent": result.seats["agent"],
        "market share": result.market_share,
    }
    if _is_evaluated(result, by):
        specialization = result.specialization(by)
        columns["population quality"] = result.population_quality
        columns[f"best {specialization.index.name}"] = [
            f"{advantages.idxmax()} ({advantages.max():+.2f})" if advantages.notna().any() else ""
            for _, advantages in specialization.items()
        ]
    print_table(result.title, list(columns), zip(*columns.values()))
    if len(events := result.events):
        print_table("Events", list(events), events.fillna("").to_numpy())
    for name, value in result.measures(by).items():
        if name != "rounds":  # The title shows it.
            print_text(f"{name.replace('_', ' '):22}{value:7.3f}")
