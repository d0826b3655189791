"""The result of `evolve`, and the recorder of its measures."""

from __future__ import annotations

import math
from dataclasses import dataclass
from itertools import pairwise
from typing import TYPE_CHECKING, Any

import numpy as np

from compete_env._core.checks import check_memory
from compete_env._core.plotting import create_figure
from compete_env.agents.labels import format_label
from compete_env.data import Dataset
from compete_env.market import plots
from compete_env.market.membership import Membership
from compete_env.market.population.firms import FirmSet
from compete_env.market.population.outcomes import Outcome, OutcomeSeries
from compete_env.market.population.users import Users, get_groups
from compete_env.market.result import format_probability_notes, format_seat_table

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.figure import Figure

MAX_RECORDED_GROUPS = 100  # The limit for `group_history`.


class PeriodRecorder:
    """Accumulates the measures of each period. It keeps only the last period's rows.

    Args:
        periods: The total number of periods.
        record_every: The number of periods between two records of population quality and group usage.
        users: The population.
        n_firms: The number of firms.

    Attributes:
        in_sample, held_out: The measures on the training rows, and on the held-out rows.
        held_out_outcome: The last period's, or None unless the held-out users are measured separately.
    """

    def __init__(self, periods: int, record_every: int, users: Users, n_firms: int) -> None:
        n_records = math.ceil(periods / record_every) + 1
        n_groups = len(users.group_names or ())
        if n_groups > MAX_RECORDED_GROUPS:
            n_groups = 0
        check_memory(f"{n_records:,} records of {n_groups} groups", 16 * n_records * n_groups * n_firms)
        self.users = users
        self._record_every = record_every
        self.in_sample = OutcomeSeries(periods, n_firms)
        self.held_out = self.in_sample if users.is_own_test_set else OutcomeSeries(periods, n_firms)
        self.held_out_outcome: Outcome | None = None
        self._measures_held_out_users = users.has_held_out_usage and not users.is_own_test_set
        self.recorded_periods = np.append(np.arange(0, periods, record_every), periods)
        self.population_qualities = np.empty((n_records, n_firms))
        self.group_records = np.empty((2, n_records - 1, n_groups, n_firms))  # Usage, then quality.

    def record_initial_fit(self, firms: FirmSet) -> None:
        """Measure `firms` before period 1, and keep them for the later records."""
        self.firms = firms
        self._held_out_qualities = firms.compute_held_out_qualities(0)
        self._record_population_quality(0)

    def record_period(self, period: int, outcome: Outcome) -> None:
        """Store the measures of `period`, which counts from 1, after its refit. `outcome` is in-sample."""
        self.in_sample.record_outcome(period, outcome)
        if self._measures_held_out_users:
            self.held_out_outcome = self.users.create_held_out_outcome(self._held_out_qualities)
            self.held_out.record_outcome(period, self.held_out_outcome)
        is_recorded = period % self._record_every == 0 or period == self.recorded_periods[-1]
        if is_recorded or self._measures_held_out_users:
            self._held_out_qualities = self.firms.compute_held_out_qualities(period)
        if is_recorded:
            record_index = math.ceil(period / self._record_every)
            self._record_population_quality(record_index)
            if self.group_records.size:
                self.group_records[:, record_index - 1] = self.users.usage, self.users.unit_qualities

    def _record_population_quality(self, record_index: int) -> None:
        qualities = self._held_out_qualities
        self.population_qualities[record_index] = np.ones(len(qualities)) @ qualities / len(qualities)


@dataclass(frozen=True, eq=False, repr=False)
class Evolution:
    """The outcome of `evolve`, and the measures computed from it.

    A period's measures are taken before its refit. The firms are fitted to the training rows, so the measures
    of user quality and service use the held-out rows, unless their names start with `in_sample`. An unserved
    user counts at the same quality as in `Result.qualities`.

    The formulas use `mass[u]` for the mass of row u, `usage[u, i]` for its usage of firm i, and
    `quality[u, i]` for that firm's quality on it. The mass that a firm wins is
    `won[u, i] = mass[u] * usage[u, i]`, and the unserved mass is
    `unserved[u] = mass[u] * max(1 - sum(usage[u, :]), 0)`.

    Held-out users take part in no refit. Their usage and mass depend on the arguments of `evolve`:

    - With the softmax and without `by`, each held-out user selects by the softmax of the firms' qualities on
      their own row. If `mass` varies and does not cover the held-out rows, the held-out measures are NaN.
    - With `by`, each held-out user has their group's usage. They have their own `mass` if it was given, and
      otherwise an equal part of the group's mass. A group without training rows has the population's mean
      usage.
    - With a custom `choice` and without `by`, only the training rows have a usage, so the held-out measures
      are NaN. `print` and `plot` then show the in-sample measures.
    - If the data set's `test` rows repeat its training rows, the held-out and in-sample measures are equal.

    Attributes:
        data: The data set.
        firms: The list of models after the last refit. Later changes to them affect no measure.
        seed: The seed that reproduces the run.
        usage: The last period's usage, as an array of shape (units, firms).
        population_quality: An array with each firm's unweighted mean quality on the held-out rows, after the
            last refit.
        title: A one-line description of the run.
    """

    data: Dataset
    firms: list[Any]
    seed: int
    usage: np.ndarray
    population_quality: np.ndarray
    title: str
    _labels: dict[str, str]
    _has_probabilities: list[bool] | None  # By firm. It is None unless quality scores probabilities.
    _in_sample: OutcomeSeries
    _held_out: OutcomeSeries
    _recorded_periods: np.ndarray
    _population_qualities: np.ndarray
    _by: str | None
    _group_names: list[Any] | None
    _group_records: np.ndarray
    # Both are for the last period, and cover all rows regardless of `batch`.
    _in_sample_outcome: Outcome
    _held_out_outcome: Outcome | None

    @classmethod
    def from_recorder(
        cls, recorder: PeriodRecorder, qualities: np.ndarray, seed: int, settings: dict[str, Any]
    ) -> Evolution:
        """Create the result of a finished run.

        Args:
            recorder: The measures of all periods.
            qualities: The last period's qualities on the training rows, with shape (rows, firms).
            seed: The run's seed.
            settings: The arguments of `evolve` by name. The title shows those that are not defaults.

        :meta private:
        """
        users = recorder.users
        firms = recorder.firms
        defaults = {"alpha": math.inf, "train_on": "won", "epsilon": 0, "memory": 0, "turn": 0}
        non_defaults = [
            f"{name}={format_label(value)}" for name, value in settings.items() if value != defaults.get(name)
        ]
        description = ", ".join([f"{recorder.recorded_periods[-1]:,} periods", f"seed={seed}", *non_defaults])
        has_probabilities = None
        if users.rules.scores_probabilities:
            has_probabilities = [hasattr(model, "predict_proba") for model in firms.models]
        outcome = users.create_outcome(users.expand_to_rows(users.usage), users.mass, qualities)
        return cls(
            data=users.data,
            firms=firms.models,
            seed=seed,
            usage=users.usage,
            population_quality=recorder.population_qualities[-1].copy(),
            title=f"{len(firms.labels)} firms on {users.data.name}: {description}",
            _labels=firms.labels,
            _has_probabilities=has_probabilities,
            _in_sample=recorder.in_sample,
            _held_out=recorder.held_out,
            _recorded_periods=recorder.recorded_periods,
            _population_qualities=recorder.population_qualities,
            _by=users.by,
            _group_names=users.group_names,
            _group_records=recorder.group_records,
            _in_sample_outcome=outcome,
            _held_out_outcome=outcome if users.is_own_test_set else recorder.held_out_outcome,
        )

    @property
    def shares(self) -> np.ndarray:
        """Each firm's share of the training rows, as an array of shape (periods, firms).

        The share of firm i is `sum(won[:, i]) / sum(mass)`. With `batch`, the mass is that of the rows drawn
        in the period.
        """
        return self._in_sample.shares

    @property
    def user_quality(self) -> np.ndarray:
        """An array with the mean quality of the held-out users in each period, including unserved users.

        It is `(sum(won * quality) + sum(unserved) * unserved_quality) / (sum(won) + sum(unserved))`.
        """
        return self._held_out.user_quality

    @property
    def served_user_quality(self) -> np.ndarray:
        """An array with the served held-out users' quality by period, `sum(won * quality) / sum(won)`."""
        return self._held_out.served_user_quality

    @property
    def served(self) -> np.ndarray:
        """An array with the served fraction of the held-out users by period, `sum(won) / sum(mass)`."""
        return self._held_out.served

    @property
    def in_sample_user_quality(self) -> np.ndarray:
        """An array with each period's `user_quality` on the training rows."""
        return self._in_sample.user_quality

    @property
    def in_sample_served_user_quality(self) -> np.ndarray:
        """An array with each period's `served_user_quality` on the training rows."""
        return self._in_sample.served_user_quality

    @property
    def in_sample_served(self) -> np.ndarray:
        """An array with each period's `served` on the training rows, which is the sum of its `shares`."""
        return self._in_sample.served

    @property
    def history(self) -> pd.DataFrame:
        """A data frame like `Result.history`, with one row for each record and firm.

        There is a record at period 0, after every `record_every` periods, and at the end. The columns are:

        - `round`: the period. Period 0 is the state after the initial fit.
        - `seat`: the firm's name.
        - `share`: the mean of the firm's `shares` over the periods since the previous record.
        - `population_quality`: the firm's mean quality on the held-out rows, after that period's refit.
        - `user_quality`, `served`, `in_sample_user_quality` and `in_sample_served`: these measures over the
          periods since the previous record. They are the same for every firm.

        At period 0, every measure except `population_quality` is NaN.
        """
        import pandas as pd

        n_firms = len(self._labels)
        spans = [slice(*pair) for pair in pairwise(self._recorded_periods.tolist())]
        columns = {
            "round": self._recorded_periods.repeat(n_firms),
            "seat": list(self._labels) * len(self._recorded_periods),
            "share": np.ravel([np.full(n_firms, np.nan), *(self.shares[span].mean(0) for span in spans)]),
            "population_quality": self._population_qualities.ravel(),
        }
        for prefix, series in (("", self._held_out), ("in_sample_", self._in_sample)):
            qualities = [series.compute_mean_quality(span) for span in spans]
            served_shares = [series.shares[span].mean(0).sum() for span in spans]
            columns[f"{prefix}user_quality"] = np.repeat([np.nan, *qualities], n_firms)
            columns[f"{prefix}served"] = np.repeat([np.nan, *served_shares], n_firms)
        return pd.DataFrame(columns)

    @property
    def group_history(self) -> pd.DataFrame:
        """A data frame with one row for each recorded period, group of `by`, and firm.

        Its columns are `round` (the period), `group`, `seat` (the firm's name), `usage` (the group's usage of
        the firm), and `quality` (the firm's mean quality on the group's training rows, which determined that
        usage).

        Raises:
            ValueError: If the run had no `by`, or more than 100 groups.
        """
        import pandas as pd

        if not self._group_records.size:
            raise ValueError(
                f"group_history needs by=, with at most {MAX_RECORDED_GROUPS} groups, "
                f"got by={self._by!r} with {len(self._group_names or ())} groups: use group_shares(by)"
            )
        levels = [self._recorded_periods[1:], self._group_names, list(self._labels)]
        index = pd.MultiIndex.from_product(levels, names=["round", "group", "seat"])
        return pd.DataFrame(self._group_records.reshape(2, -1).T, index, ["usage", "quality"]).reset_index()

    def group_shares(self, by: str | None = None) -> pd.DataFrame:
        """Compute each firm's share of each group's training rows in the last period.

        A share is the mass of the group that the firm won, divided by the group's total mass. It covers all
        training rows, regardless of `batch`.

        Args:
            by: The name of one of the data set's groupings, or `"class"`. The default is the `by` of `evolve`
                if there was one, and otherwise `"class"`.

        Returns:
            A data frame with a row for each group and a column for each firm.

        Raises:
            ValueError: If the data has no grouping named `by`.
        """
        return self._compute_group_shares(self._in_sample_outcome, by)

    def group_quality(self, by: str | None = None) -> pd.Series:
        """Compute the last period's `user_quality` for each group of held-out users.

        Args:
            by: The grouping, as for `group_shares`.

        Returns:
            A pandas Series indexed by group. The value of a group without mass is NaN.
        """
        return self._compute_group_quality(self._held_out_outcome, by).rename("user_quality")

    def in_sample_group_quality(self, by: str | None = None) -> pd.Series:
        """Compute the last period's `user_quality` for each group of training rows.

        Args:
            by: The grouping, as for `group_shares`.

        Returns:
            A pandas Series indexed by group. The value of a group without mass is NaN.
        """
        return self._compute_group_quality(self._in_sample_outcome, by).rename("in_sample_user_quality")

    def measures(self, by: str | None = None) -> dict[str, float]:
        """Return the market-wide measures of the last period.

        Args:
            by: The grouping of the worst-group measures, as for `group_shares`.

        Returns:
            A dict with the following measures of the held-out users. Each except `population_quality` also
            has a version on the training rows, whose key starts with `in_sample_`.

            - `user_quality` and `served`: the last entries of these arrays.
            - `population_quality`: the mean of `population_quality` over the firms.
            - `concentration`: the sum of the firms' squared shares of the served mass.
            - `worst_group_quality`: the minimum of `group_quality(by)`.
            - `worst_group_served`: the minimum, over the groups, of the served fraction of a group's mass.
        """
        held_out = self._compute_user_measures(self._held_out, self._held_out_outcome, by)
        in_sample = self._compute_user_measures(self._in_sample, self._in_sample_outcome, by)
        return {
            "user_quality": held_out.pop("user_quality"),
            "population_quality": float(self.population_quality.mean()),
            **held_out,
            **{f"in_sample_{name}": value for name, value in in_sample.items()},
        }

    def plot(self, by: str | None = None) -> Figure:
        """Plot the firms' shares and the user quality by period, and `group_shares(by)` as a heat map.

        Args:
            by: The grouping, as for `group_shares`.

        Returns:
            The Matplotlib figure.
        """
        figure, (axes,) = create_figure(1, 3, size=(4.4, 3.6))
        membership = Membership.from_start(None, len(self._labels))
        timeline = plots.Timeline(self._labels, membership, events=[], label=None, settings="")
        table = self.group_shares(by)
        description, series = self._get_displayed_series()
        curves = plots.QualityCurves(series.user_quality, series.served_user_quality, series.served)
        plots.plot_periods(timeline, self.shares, curves, f"{description} mean", axes[:2])
        plots.plot_group_shares(table.index, table.to_numpy(), table.index.name, self._labels, axes[2])
        return figure

    def __repr__(self) -> str:
        return f"<Evolution: {self.title}>"

    def __str__(self) -> str:
        description, series = self._get_displayed_series()
        first, last = series.user_quality[[0, -1]]
        served = series.served[-1]
        summary = f"{description} user quality {first:.3f} in the first period and {last:.3f} in the last"
        if abs(served - 1) > 1e-9:
            summary += f", served {served:.3f}"
        if last == -np.inf and served > 0:
            summary += f", served users' quality {series.served_user_quality[-1]:.3f}"
        columns = {"last share": self.shares[-1], "population quality": self.population_quality}
        notes = format_probability_notes(self._labels, self._has_probabilities)
        return "\n".join([self.title, summary, format_seat_table(self._labels, columns), *notes])

    def _get_displayed_series(self) -> tuple[str, OutcomeSeries]:
        """Return the measures to print and plot, with their description: held-out ones if they exist."""
        if self._held_out_outcome is None or self._held_out is self._in_sample:
            return "in-sample", self._in_sample
        return "held-out", self._held_out

    def _compute_user_measures(
        self, series: OutcomeSeries, outcome: Outcome | None, by: str | None
    ) -> dict[str, float]:
        """Return the last period's measures of the users that `series` and `outcome` describe."""
        group_shares = self._compute_group_shares(outcome, by)
        return {
            "user_quality": float(series.user_quality[-1]),
            "concentration": series.last_concentration,
            "worst_group_quality": float(self._compute_group_quality(outcome, by).min()),
            "served": float(series.served[-1]),
            "worst_group_served": float(group_shares.sum(axis=1, min_count=1).min()),
        }

    def _compute_group_shares(self, outcome: Outcome | None, by: str | None) -> pd.DataFrame:
        """Return each firm's share of each group of `by` in `outcome`, or NaN if that is None."""
        import pandas as pd

        index, group_indices = self._get_groups(outcome, by)
        shares = np.nan if outcome is None else outcome.compute_group_shares(group_indices)
        return pd.DataFrame(shares, index, list(self._labels))

    def _compute_group_quality(self, outcome: Outcome | None, by: str | None) -> pd.Series:
        """Return the mean quality of each group of `by` in `outcome`, or NaN if that is None."""
        import pandas as pd

        index, group_indices = self._get_groups(outcome, by)
        return pd.Series(np.nan if outcome is None else outcome.compute_group_qualities(group_indices), index)

    def _get_groups(self, outcome: Outcome | None, by: str | None) -> tuple[pd.Index, np.ndarray]:
        """Return the groups of `by` among the rows of `outcome`, and each row's position in that index."""
        import pandas as pd

        by = by or self._by or self.data.default_grouping
        n_train = self.data.n_train
        rows = slice(n_train) if outcome is self._in_sample_outcome else slice(n_train, None)
        names, group_indices = get_groups(self.data, by, rows)
        return pd.Index(names, name=by), group_indices
