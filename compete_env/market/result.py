"""The result of a competition, and the measures computed from it."""

from __future__ import annotations

from dataclasses import dataclass, field
from functools import cached_property, partial
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from compete_env._core.copying import deep_copy
from compete_env._core.plotting import create_figure, format_table
from compete_env.agents.protocols import format_seat_name
from compete_env.data import Dataset, Phases, Preferences
from compete_env.data.arrays import format_values
from compete_env.market import plots
from compete_env.market.base import Market
from compete_env.market.measures import Evaluation
from compete_env.market.membership import Event, Membership
from compete_env.market.metrics import (
    compute_group_means,
    compute_mean_entropy,
    compute_mean_quality,
    compute_mean_surplus,
    compute_served_quality,
    compute_served_share,
    compute_shares,
)
from compete_env.market.prediction.outputs import build_output_table
from compete_env.market.rules import Rules

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

FORMAT_2_MEASURES = "niche_index", "served", "user_surplus"  # Absent from format 1 results directories.
MEASURES = (
    "user_quality",
    "population_quality",
    "concentration",
    "diversity",
    "specialization_index",
    "worst_group_quality",
    *FORMAT_2_MEASURES,
)
_HELD_OUT_MEASURES = "population_quality", "diversity", "specialization_index", "niche_index"
_MAX_PRINTED_SEATS = 16
_MAX_PRINTED_EVENTS = 8


@dataclass(frozen=True, eq=False, repr=False)
class Result:
    """The outcome of one competition, and the measures computed from it.

    `compete`, `Competition.result` and `play` return a result. `print(result)` shows a summary. In tables and
    plots, a default seat name is followed by the agent's class. If seats of one class differ, the class is
    followed by their parameters, or by `#1`, `#2` and so on if those are long.

    The measures are of two kinds:

    - Measures of the rounds describe what the users received during the competition. They are `user_quality`,
      `served_user_quality`, `served`, `user_surplus`, `group_quality`, `worst_group_quality`, `market_share`,
      `concentration` and `agent_quality`.
    - Held-out measures describe the agents at the end of the run. They are `population_quality`,
      `specialization`, `specialization_index`, `niche_index` and `diversity`. Those that summarize the whole
      market include only the seats that are present at the end.

    The held-out users are the data set's held-out rows, except for any that arrived as users or were used to
    train one of the agents. For `Phases`, they are those of the last phase that was played, unless
    `by="phase"`. In a recommender market they are all users.

    Held-out measures are computed on first access. Under `task="generation"` they cost one model output for
    each seat and held-out user, so `print`, `seats`, `measures` and `plot` omit them by default.

    Attributes:
        data: The `Dataset` or `Preferences` of the competition.
        rules: The rules in effect at the end, with one attribute for each rule.
        seed: The seed that reproduces the competition.
        users: An array with each round's user, as a row index of the data set or the preference matrix.
        winners: An array with each round's winning seat, or -1 if the user was unserved.
        qualities: An array with the quality that each round's user received. It is the quality of the
            winner's output, or the click probability of the recommended item. For an unserved user it is the
            `outside_option` of that round. If none was set, it is the lowest possible quality: 0 for accuracy
            and click probability, -2 for the Brier score, ln(1e-7) for the log score, and minus infinity for
            regression errors and custom functions.
        rewards: An array with each seat's total reward. By default a seat earns 1 for each user that it wins.
            With prices it earns `price - cost`.
        agent_quality: An array with the mean quality of each seat's outputs over all rounds in which it was
            present, whether it won or lost. For a recommender, and under `evaluate_losers=False`, the mean
            covers only the users that the seat served. It is NaN if there are no such rounds.
        label_names: Under `permute_labels=True`, an array with the label that the agents use for each class
            index. Otherwise it is None.

    Example:
        >>> import compete_env as ce
        >>> result = ce.compete("digits", {"a": ce.KNN(), "b": ce.KNN()}, rounds=200, seed=0)
        >>> result.seats.columns.tolist()
        ['agent', 'share', 'population_quality', 'agent_quality', 'reward']
        >>> result.specialization().shape
        (10, 2)
        >>> result.measures()["served"]
        1.0
    """

    data: Dataset | Preferences
    rules: Rules
    seed: int
    users: np.ndarray
    winners: np.ndarray
    qualities: np.ndarray
    rewards: np.ndarray
    agent_quality: np.ndarray
    label_names: np.ndarray | None
    _measured_agents: dict[int, Any]  # The agents by seat, or their snapshots once `agents` was read.
    _has_probabilities: list[bool] | None  # By seat. It is None unless quality scores probabilities.
    _revenue: float
    _membership: Membership
    _labels: dict[str, str]  # Maps each seat's name to a short description of its agent.
    _records: dict[int, np.ndarray]  # Maps each recorded round to the seats' population quality.
    _output_records: list[Any]
    _evaluations: dict[int | None, Evaluation] = field(default_factory=dict)  # By `Evaluation.rounds`.
    _evaluation_errors: list[Exception] = field(default_factory=list)  # From `_evaluate_eagerly`.

    @classmethod
    def from_market(
        cls,
        market: Market,
        agents: list[Any],
        labels: dict[str, str],
        seed: int,
        records: Any = None,
        market_index: int = 0,
    ) -> Result:
        """Return the result of the completed rounds of one of the markets in `market`.

        Args:
            market: One or more markets in step.
            agents: That market's trained agents, by seat.
            labels: A description of each seat's agent, by seat name.
            seed: The seed that reproduces that market.
            records: Population quality by round and seat, if it was recorded.
            market_index: Which market.

        :meta private:
        """
        market.record_training(agents, market_index)
        log = market.get_round_log(market_index=market_index)
        has_probabilities = None
        if getattr(market.rules, "scores_probabilities", False):
            has_probabilities = [hasattr(agent, "predict_proba") for agent in agents]
        return cls(
            data=market.get_data(market_index),
            rules=market.rules,
            seed=seed,
            users=log.users,
            winners=log.winners,
            qualities=log.qualities,
            rewards=market.state.seats["total_reward"][market_index].copy(),
            agent_quality=market.compute_agent_quality(market_index),
            label_names=market.get_label_names(market_index),
            _measured_agents=dict(enumerate(agents)),
            _has_probabilities=has_probabilities,
            _revenue=market.get_revenue(market_index),
            _membership=market.membership,
            _labels=labels,
            _records=records,
            _output_records=market.get_output_records(market_index),
        )

    @cached_property
    def agents(self) -> list[Any]:
        """The trained agents, as a list by seat. An agent that left has its state at the round of its exit.

        Later changes to these agents affect no measure. The first access takes a snapshot for the measures,
        or computes the measures immediately if an agent cannot be copied. Under `task="generation"`, read the
        held-out measures of agents that cannot be copied before you read this property.
        """
        agents = list(self._measured_agents.values())
        try:
            self._measured_agents.update(enumerate(deep_copy(agents)))
        except Exception as error:  # An agent's own __deepcopy__ or __reduce__ can raise any exception.
            if self._evaluates_by_default:
                self._evaluate_eagerly()
            elif not self._evaluations:
                self._evaluation_errors.append(
                    TypeError(
                        f"result.agents cannot be copied ({error}), so they may have changed since the run: "
                        "read the held-out measures first, or call evaluate(data, result.agents, quality=...)"
                    )
                )
        return agents

    @property
    def rounds(self) -> int:
        """The number of rounds played, which is the number of users that arrived."""
        return len(self.winners)

    @property
    def title(self) -> str:
        """A one-line description of the run, with its initial rules."""
        settings = self._membership.initial_rules.format_settings(
            f"{self.rounds:,} rounds", f"seed={self.seed}"
        )
        return f"{self._subject}: {settings}"

    @cached_property
    def user_quality(self) -> float:
        """The mean quality that the users received, including the unserved users.

        It is `sum(qualities) / rounds`. It is minus infinity if a user was unserved, the quality has no lower
        bound, and no `outside_option` was set. The printed summary and `plot_quality` then also show
        `served_user_quality`.
        """
        return compute_mean_quality(self.qualities)

    @property
    def served_user_quality(self) -> float:
        """The mean quality of the served users, `mean(qualities[winners >= 0])`, or NaN without any."""
        return compute_served_quality(self.qualities, self.winners)

    @property
    def served(self) -> float:
        """The fraction of the users that were served, `mean(winners >= 0)`. It is printed if below 1."""
        return compute_served_share(self.winners)

    @property
    def user_surplus(self) -> float:
        """The users' mean quality net of prices.

        It is `(sum(qualities) - sum(prices paid)) / rounds`. An unserved user pays nothing, and switching
        costs are not deducted. Without prices it equals `user_quality`.
        """
        return compute_mean_surplus(self.qualities, self._revenue)

    @cached_property
    def market_share(self) -> np.ndarray:
        """An array with each seat's share of all users.

        For seat i it is `count(winners == i) / rounds`. The shares sum to `served`. The denominator includes
        the rounds in which a seat was absent, unlike that of the `share` column of `seats`.
        """
        return compute_shares(self.winners, len(self._labels))

    @property
    def concentration(self) -> float:
        """The Herfindahl-Hirschman index of the served users, `sum((market_share / served) ** 2)`.

        It is 1/k if k seats have equal shares, 1 for a monopoly, and NaN if no user was served. It covers all
        rounds, and so includes the seats that have left.
        """
        total = self.market_share.sum()
        return float(np.sum((self.market_share / total) ** 2)) if total else np.nan

    @cached_property
    def population_quality(self) -> np.ndarray:
        """An array with each agent's mean quality on the held-out users, at the end of the run.

        For seat i it is the mean of `quality(target[u], agent[i].predict(input[u]))` over all held-out users
        u, regardless of which seat they would select. A seat that left is measured in its state at that
        round. The values are NaN if there are no held-out users.

        For a recommender it is the mean, over all users, of the click probability of `best_item(user)`, so it
        involves no exploration. If a recommender lacks that method, `recommend` is called on a copy.
        """
        return self._evaluation.means

    @cached_property
    def diversity(self) -> float:
        """The disagreement among the present agents, averaged over the held-out users.

        For classification, one user's disagreement is the entropy `-sum(p[c] * ln(p[c]))`, where `p[c]` is
        the fraction of the k agents that predict class c for that user. It ranges from 0, if all agents
        agree, to at most ln(k). For recommenders it is the same entropy of their best items. For regression
        it is the standard deviation of the k predictions, with the divisor k. For generation it is NaN.
        """
        if self.data.task == "generation" or not (
            len(self._evaluation.users) and self._membership.is_present.any()
        ):
            return np.nan
        predictions = self._evaluation.predictions[:, self._membership.is_present]
        if self.data.task == "regression":
            return float(predictions.std(1).mean())
        return compute_mean_entropy(predictions)

    @property
    def seats(self) -> pd.DataFrame:
        """A data frame with one row for each seat, indexed by the seat's name.

        It has these columns:

        - `agent`: a short description of the seat's agent.
        - `share`: the rounds that the seat won, divided by the rounds in which it was present.
        - `population_quality`: the seat's `population_quality`. It is omitted under `task="generation"`.
        - `agent_quality`: the seat's `agent_quality`.
        - `reward`: the seat's total reward.
        - `has_predict_proba`: only under the Brier and log scores. It is False if the agent lacks that
          method, and so was scored as assigning probability 1 to the class from `predict`.
        - `entered` and `left`: only if a seat entered late or left. They are the rounds of entry and exit,
          and `left` is NaN for a seat that is still present.
        """
        import pandas as pd

        membership = self._membership
        active_rounds = membership.count_rounds(0, self.rounds)
        share_scale = np.ones(len(self._labels))
        if membership.has_entry_or_exit:
            share_scale = self.rounds / np.where(active_rounds, active_rounds, np.nan)
        columns = {
            "agent": list(self._labels.values()),
            "share": self.market_share * share_scale,
            **self._get_population_column("population_quality"),
            "agent_quality": self.agent_quality,
            "reward": self.rewards,
        }
        if self._has_probabilities is not None:
            columns["has_predict_proba"] = self._has_probabilities
        if membership.has_entry_or_exit:
            columns["entered"] = membership.entry_rounds
            columns["left"] = np.where(membership.is_present, np.nan, membership.exit_rounds)
        return pd.DataFrame(columns, pd.Index(list(self._labels), name="seat"))

    @property
    def predictions(self) -> pd.DataFrame:
        """A data frame with one row for each output of each seat, under `record_predictions=True`.

        It has these columns:

        - `round`: the round, counted from 0.
        - `row_id`: the user's entry in `Dataset.row_ids`.
        - `seat`: the seat's name.
        - `prediction`: the output, as a `PerOutput` function receives it. A label is an index into
          `data.classes`.
        - `quality`: the quality of the output.
        - `price`: the price that the seat asked for the output, or 0 without prices.
        - `won`: whether the user selected this output.

        Raises:
            ValueError: If the competition ran without `record_predictions=True`.
        """
        if not (self._output_records or getattr(self.rules, "record_predictions", False)):
            raise ValueError("predictions are not recorded by default: pass record_predictions=True")
        return build_output_table(self._output_records, self.data, list(self._labels))

    @property
    def events(self) -> pd.DataFrame:
        """A data frame with one row for each change during the competition, in order of time.

        It has these columns:

        - `round`: the number of rounds that were completed before the change.
        - `event`: `"phase"` for the start of a phase, or else the name of the `Competition` method:
          `"enter"`, `"leave"`, `"change"`, `"add_training_rows"`, `"delete_training_rows"` or
          `"replace_agent"`.
        - `seat`: the name of the affected seat. It is missing for a phase or a change of rules.
        - `detail`: text with the phase's index, the rules that were set, the number of rows, or the new
          agent.
        """
        import pandas as pd

        names = list(self._labels)
        rows = [
            (event.round, event.kind, None if event.seat is None else names[event.seat], event.detail)
            for event in self._events
        ]
        return pd.DataFrame(rows, columns=["round", "event", "seat", "detail"])

    @property
    def history(self) -> pd.DataFrame:
        """A data frame of learning curves, with one row for each record and seat.

        There is a record at round 0, after every `record_every` rounds, and at the end. The last interval can
        be shorter than the others, and therefore noisier. The columns are:

        - `round`: the number of completed rounds. At round 0 the agents know only their seed sets.
        - `seat`: the seat's name.
        - `share`: the seat's share of all users since the previous record.
        - `population_quality`: the seat's mean quality on the held-out users at that round. If the seat's
          training data or agent was changed at that round, it describes the agent after the change.
        - `user_quality`: the mean quality that all users received since the previous record. It is the same
          for every seat.
        - `served`: the fraction of those users that was served. This column exists only if users can be
          unserved.

        `share`, `user_quality` and `served` are NaN at round 0. A seat's `share` and `population_quality` are
        NaN while it is absent.

        Raises:
            ValueError: If the competition ran without `record_every`.
        """
        import pandas as pd

        if not self._records:
            raise ValueError(
                "history is not recorded when record_every=None: "
                "pass record_every, as in compete(..., record_every=100)"
            )
        records = self._records
        seat_count = len(self.rewards)
        spans = [slice(*pair) for pair in pairwise(records)]
        shares = [
            np.where(
                self._membership.count_rounds(span.start, span.stop),
                compute_shares(self.winners[span], seat_count),
                np.nan,
            )
            for span in spans
        ]
        qualities = [np.append(record, [np.nan] * (seat_count - len(record))) for record in records.values()]
        user_qualities = [compute_mean_quality(self.qualities[span]) for span in spans]
        columns = {
            "round": np.repeat(list(records), seat_count),
            "seat": list(self._labels) * len(records),
            "share": np.concatenate([[np.nan] * seat_count, *shares]),
            "population_quality": np.concatenate(qualities),
            "user_quality": np.repeat([np.nan, *user_qualities], seat_count),
        }
        if self.served < 1 or getattr(self._membership.initial_rules, "can_select_no_seat", False):
            served_shares = [compute_served_share(self.winners[span]) for span in spans]
            columns["served"] = np.repeat([np.nan, *served_shares], seat_count)
        return pd.DataFrame(columns)

    def specialization(self, by: str | None = None) -> pd.DataFrame:
        """Compute how much better each agent is than the average agent on each group of held-out users.

        Let `Q[g, i]` be the mean quality of agent i on the held-out users of group g. The specialization is
        `S[g, i] = Q[g, i] - mean(Q[g, :])`, where the mean is over the present seats. Each row therefore sums
        to 0.

        Args:
            by: The name of one of the data set's groupings. The default is `"class"`, which for regression
                groups the users by the quartiles of the target. In a recommender market, each user is a
                group, and the name of that grouping is `"user"`.

        Returns:
            A data frame of `S`, with a row for each group that has held-out users and a column for each seat.
            The column of a seat that has left is NaN.

        Raises:
            ValueError: If the data has no grouping named `by`.
        """
        import pandas as pd

        names, values = self._compute_specialization(by)
        return pd.DataFrame(
            values, index=pd.Index(names, name=self._resolve_grouping_name(by)), columns=list(self._labels)
        )

    def specialization_index(self, by: str | None = None) -> float:
        """Compute the root mean square of the specialization table, following Ginart et al. (2021).

        The index is `sqrt(mean(S ** 2))`, where `S` is `specialization(by)` for the present seats. All groups
        have equal weight, regardless of their size. An agent that is merely weaker than the others on every
        group also raises this index, so use `niche_index` if the agents differ in strength.

        Args:
            by: The grouping, as for `specialization`.

        Returns:
            The index, in units of quality. It is 0 if the agents are equally good on each group.
        """
        return _compute_root_mean_square(self._compute_specialization(by)[1][:, self._membership.is_present])

    def niche_index(self, by: str | None = None) -> float:
        """Compute the specialization index after removing the differences in the agents' overall strength.

        The index is `sqrt(mean(N ** 2))` with `N[g, i] = S[g, i] - mean(S[:, i])`, where `S` is
        `specialization(by)` for the present seats. It measures the interaction between agents and groups. An
        agent that is weaker by more on some groups than on others still raises it.

        Args:
            by: The grouping, as for `specialization`.

        Returns:
            The index, in units of quality. It is 0 if the agents differ only by offsets that are the same for
            all groups, and NaN if the held-out users all belong to one group.
        """
        values = self._compute_specialization(by)[1][:, self._membership.is_present]
        return _compute_root_mean_square(values - values.mean(0)) if len(values) > 1 else np.nan

    def group_quality(self, by: str | None = None) -> pd.Series:
        """Compute the mean quality that each group's users received during the competition.

        A group's value is the mean of `qualities` over the rounds whose user belongs to the group. Unserved
        users are included.

        Args:
            by: The grouping, as for `specialization`.

        Returns:
            A pandas Series named `user_quality`, with an entry for each group from which a user arrived.

        Raises:
            ValueError: If the data has no grouping named `by`.
        """
        import pandas as pd

        names, values = self._compute_group_quality(by)
        return pd.Series(
            values, index=pd.Index(names, name=self._resolve_grouping_name(by)), name="user_quality"
        )

    def worst_group_quality(self, by: str | None = None) -> float:
        """Compute the mean quality that the worst-served group received: `min(group_quality(by))`.

        Args:
            by: The grouping, as for `specialization`.

        Returns:
            The minimum, or NaN if no round was played.
        """
        return float(min(self._compute_group_quality(by)[1], default=np.nan))

    def measures(self, by: str | None = None, *, held_out: bool | None = None) -> dict[str, float]:
        """Return the market-wide measures, which are also the columns of a `sweep`.

        Args:
            by: The grouping of the measures that need one, as for `specialization`.
            held_out: Whether to include the held-out measures. By default they are included, except under
                `task="generation"`.

        Returns:
            A dict with the keys `rounds`, `user_quality`, `concentration`, `worst_group_quality`, `served`
            and `user_surplus`. The held-out measures add `population_quality`, `diversity`,
            `specialization_index` and `niche_index`. Here `population_quality` is the mean over the present
            seats. Generation never has `diversity`.
        """
        names = list(MEASURES)
        if not (self._evaluates_by_default if held_out is None else held_out):
            names = [name for name in names if name not in _HELD_OUT_MEASURES]
        elif self.data.task == "generation":
            names.remove("diversity")
        attributes = {"population_quality": "_mean_population_quality"}
        values = {name: getattr(self, attributes.get(name, name)) for name in names}
        measures = {name: float(value(by) if callable(value) else value) for name, value in values.items()}
        return {"rounds": self.rounds} | measures

    def to_frame(self) -> pd.DataFrame:
        """Return the log of the rounds as a table.

        Returns:
            A data frame indexed by `round`. Its columns `user`, `winner` and `quality` hold `users`,
            `winners` and `qualities`. In a prediction market, `row_id` holds the user's entry in
            `Dataset.row_ids`.
        """
        import pandas as pd

        columns = {"user": self.users, "winner": self.winners, "quality": self.qualities}
        if isinstance(self.data, Dataset):
            columns["row_id"] = self.data.row_ids[self.users]
        return pd.DataFrame(columns).rename_axis("round")

    def plot_specialization(self, by: str | None = None, *, ax: Axes | None = None) -> Figure:
        """Draw `specialization(by)` as a heat map, as in Figures 1 and 2 of Ginart et al. (2021).

        Args:
            by: The grouping, as for `specialization`.
            ax: The Matplotlib axes to draw on. By default a new figure is created.

        Returns:
            The Matplotlib figure.
        """
        groups, values = self._compute_specialization(by)
        return plots.plot_specialization(groups, values, self._resolve_grouping_name(by), self._labels, ax)

    def plot_shares(
        self, *, ax: Axes | None = None, label: str | None = None, window: int | None = None
    ) -> Figure:
        """Plot each seat's market share in a moving window of rounds, and mark the events.

        Args:
            ax: The Matplotlib axes to draw on. By default a new figure is created. If several runs are drawn
                on the same axes, the legend distinguishes them.
            label: This run's name in the legend. By default its seed and rules identify it.
            window: The number of rounds in the window. The default is a tenth of the rounds.

        Returns:
            The Matplotlib figure.
        """
        return plots.plot_shares(self._create_timeline(label), self.winners, window, ax)

    def plot_quality(
        self, *, ax: Axes | None = None, label: str | None = None, window: int | None = None
    ) -> Figure:
        """Plot the users' mean quality in a moving window of rounds, and mark the events.

        If any user was unserved, the plot also shows the fraction of users served.

        Args:
            ax: The Matplotlib axes to draw on. By default a new figure is created. If several runs are drawn
                on the same axes, the legend distinguishes them.
            label: This run's name in the legend. By default its seed and rules identify it.
            window: The number of rounds in the window. The default is a tenth of the rounds.

        Returns:
            The Matplotlib figure.
        """
        return plots.plot_quality(self._create_timeline(label), self.qualities, self.winners, window, ax)

    def plot_history(self, *, ax: Any = None, label: str | None = None) -> Figure:
        """Plot each seat's population quality and share from `history`, and mark the events.

        Args:
            ax: A pair of Matplotlib axes for the two panels, or a single one for the population quality
                alone. By default a new figure is created.
            label: This run's name in the legend, for runs that are drawn on the same axes.

        Returns:
            The Matplotlib figure.

        Raises:
            ValueError: If the competition ran without `record_every`.
        """
        return plots.plot_history(self._create_timeline(label), self.history, ax)

    def plot(self, by: str | None = None) -> Figure:
        """Draw `plot_specialization`, `plot_shares` and `plot_quality` side by side.

        If a history was recorded, a further panel shows the population quality.

        Args:
            by: The grouping, as for `specialization`. Under `task="generation"`, the specialization panel is
                drawn only if this argument is given.

        Returns:
            The Matplotlib figure.
        """
        panels: list[Any] = [self.plot_shares, self.plot_quality]
        if by is not None or self._evaluates_by_default:
            panels.insert(0, partial(self.plot_specialization, by))
        if self._records:
            panels.append(self.plot_history)
        figure, (axes,) = create_figure(1, len(panels), size=(4.4, 3.6))
        for plot_panel, ax in zip(panels, axes):
            plot_panel(ax=ax)
        return figure

    def __repr__(self) -> str:
        return f"<Result: {self._subject}, {self.rounds:,} rounds, seed {self.seed}, {self._user_summary}>"

    def __str__(self) -> str:
        columns = {"market share": self.market_share, **self._get_population_column("population quality")}
        summary = self._user_summary
        if self._evaluates_by_default:
            summary += f", population quality {self._mean_population_quality:.3f}"
        else:
            columns["agent quality"] = self.agent_quality
        if self.rules.market in ("strategy", "pricing") or self._revenue:
            columns["reward"] = self.rewards
        lines = [
            self.title,
            summary,
            format_seat_table(self._labels, columns),
            *format_probability_notes(self._labels, self._has_probabilities),
        ]
        lines += [event.format_line(list(self._labels)) for event in self._events[:_MAX_PRINTED_EVENTS]]
        if len(self._events) > _MAX_PRINTED_EVENTS:
            lines.append(f"and {len(self._events) - _MAX_PRINTED_EVENTS:,} more events")
        return "\n".join(lines)

    @property
    def _subject(self) -> str:
        count = len(self._labels)
        return f"{count} agent{'s' * (count != 1)} on {self.data.name}"

    @property
    def _evaluates_by_default(self) -> bool:
        """Whether summaries include the measures on held-out users."""
        return self.data.task != "generation"

    def _get_population_column(self, heading: str) -> dict[str, np.ndarray]:
        """Return `population_quality` under `heading` for a summary table, unless summaries leave it out."""
        return {heading: self.population_quality} if self._evaluates_by_default else {}

    @property
    def _user_summary(self) -> str:
        served = f", served {self.served:.3f}" if self.served < 1 else ""
        if self.user_quality == -np.inf and self.served > 0:
            served += f", served users' quality {self.served_user_quality:.3f}"
        surplus = f", user surplus {self.user_surplus:.3f}" if self._revenue else ""
        return f"user quality {self.user_quality:.3f}{served}{surplus}"

    @property
    def _mean_population_quality(self) -> float:
        present = self._membership.is_present
        return float(self.population_quality[present].mean()) if present.any() else np.nan

    @cached_property
    def _events(self) -> list[Event]:
        starts = [phase.rounds.start for phase in getattr(self.data, "phases", ())]
        phase_events = [Event(t, "phase", None, str(i)) for i, t in enumerate(starts) if 0 < t < self.rounds]
        return sorted([*phase_events, *self._membership.events], key=lambda event: event.round)

    def _create_timeline(self, label: str | None) -> plots.Timeline:
        settings = self._membership.initial_rules.format_settings(f"seed={self.seed}")
        return plots.Timeline(self._labels, self._membership, self._events, label, settings)

    @property
    def _evaluation(self) -> Evaluation:
        return self._get_evaluation(has_all_phases=False)

    def _get_evaluation(self, has_all_phases: bool) -> Evaluation:
        """Return the evaluation on the held-out users of all phases, or of only the last one played."""
        if self._evaluation_errors:
            raise self._evaluation_errors[0]
        rounds = None if has_all_phases else self.rounds
        if rounds not in self._evaluations:
            self._evaluations[rounds] = Evaluation(
                self.data, self.rules, self._measured_agents, self.label_names, self.users, rounds
            )
        return self._evaluations[rounds]

    def _evaluate_eagerly(self) -> None:
        """Cache all that the measures need from the agents. An error is raised when a measure is read."""
        try:
            self.measures()
            if isinstance(self.data, Phases):
                self._compute_specialization("phase")
        except Exception as error:
            self._evaluation_errors.append(error)

    def _resolve_grouping_name(self, by: str | None) -> str:
        return by or self.data.default_grouping

    def _compute_specialization(self, by: str | None) -> tuple[list[Any], np.ndarray]:
        """Return the group names and the values of `specialization(by)`.

        Seats that have left have NaN and are excluded from the mean.
        """
        grouping = self.data.grouping(by)
        present = self._membership.is_present
        evaluation = self._get_evaluation(has_all_phases=by == "phase")
        if not (len(evaluation.users) and present.any()):
            return list(grouping.names), np.full((len(grouping.names), len(self._labels)), np.nan)
        codes, means = compute_group_means(grouping.codes[evaluation.users], evaluation.qualities)
        means[:, ~present] = np.nan
        return [grouping.names[code] for code in codes], means - np.nanmean(means, 1, keepdims=True)

    def _compute_group_quality(self, by: str | None) -> tuple[list[Any], np.ndarray]:
        """Return the group names and the values of `group_quality(by)`."""
        grouping = self.data.grouping(by)
        codes, means = compute_group_means(grouping.codes[self.users], self.qualities)
        return [grouping.names[code] for code in codes], means


def format_seat_table(labels: dict[str, str], columns: dict[str, np.ndarray]) -> str:
    """Format `columns`, arrays by heading, as a text table with a row for each of the first `labels`."""
    rows = [["", *columns]]
    for seat, (name, label) in enumerate(list(labels.items())[:_MAX_PRINTED_SEATS]):
        values = (f"{column[seat]:.3f}" for column in columns.values())
        rows.append([f"{name} {label}" if name == format_seat_name(seat) else name, *values])
    omitted_count = len(labels) - _MAX_PRINTED_SEATS
    return format_table(rows) + (f"\nand {omitted_count} more" if omitted_count > 0 else "")


def format_probability_notes(labels: dict[str, str], has_probabilities: list[bool] | None) -> list[str]:
    """Return a line that names the seats of `labels` without `predict_proba`, or none if all have it."""
    names = [name for name, has_method in zip(labels, has_probabilities or ()) if not has_method]
    return [f"no predict_proba, so scored as certain of predict: {format_values(names)}"] if names else []


def _compute_root_mean_square(values: np.ndarray) -> float:
    return float(np.sqrt(np.mean(values**2))) if values.size else np.nan
