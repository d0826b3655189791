"""Empirical payoff tables over all lineups of a set of policies, and their Nash equilibria."""

from __future__ import annotations

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from compete_env._core.checks import check_int
from compete_env._core.plotting import (
    PALETTE,
    draw_heat_map,
    escape_label,
    format_table,
    get_or_create_axes,
    rotate_x_labels,
)
from compete_env._core.statistics import compute_standard_error
from compete_env.envs.episodes import MAX_EPISODES
from compete_env.envs.games import create_evaluation_game
from compete_env.experiments.analysis.equilibria import NormalFormGame, SymmetricGame, is_symmetric_profile
from compete_env.experiments.lineups import USER_METRICS, LineupEvaluator, LineupResults
from compete_env.experiments.tournament import assign_entrant_names
from compete_env.market.streams import derive_episode_keys, resolve_seed

if TYPE_CHECKING:
    import pandas as pd
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

_MAX_ANNOTATED_POLICIES = 12

type Mixture = Mapping[str, float] | str


def payoffs(
    id: str,
    policies: Mapping[str, Any] | Iterable[Any],
    *,
    episodes: int = 1000,
    seed: int | None = 0,
    progress: bool = True,
    **settings: Any,
) -> Payoffs:
    """Estimate the payoff table of a set of policies, by playing every lineup on the same episodes.

    A lineup assigns a policy to each seat. In a symmetric game, only the number of seats with each policy
    matters. With up to 8 seats, such a lineup plays each episode in every cyclic rotation of the seats, which
    cancels the noise of the seats' random streams. In an asymmetric game, every ordering is a separate
    lineup. A game is asymmetric if a rule or the learner differs by seat, with a custom `choice` or
    `feedback`, in the pricing environment with more than two seats, and if it is a `Game` without
    `is_symmetric`.

    The users are the held-out ones unless `split="train"` is passed, because a trained policy may have
    memorized the training rows. That default never shortens an episode: too few held-out users are an error.
    An explicit `split="test"` without `max_cycles` has that environment's own length, which the title shows.

    Args:
        id: An environment ID, such as "compete_env/Pricing-v0", or the result of `register_game`.
        policies: At least two policies, or agents if the environment accepts them, as a dict by name or as
            a list.
        episodes: The number of episodes for each lineup, from 2 to 1,000,000.
        seed: The seed of the first episode, or None to draw one. The episodes of different seeds are
            independent.
        progress: Whether to show a progress bar on a terminal or in a notebook.
        **settings: The arguments of the environment, such as `n_agents` and `max_cycles`.

    Returns:
        A `Payoffs` table, which prints the mean returns and an equilibrium.

    Raises:
        TypeError: If `settings` contains `rounds` or `rivals`, or a policy cannot play the environment.
        ValueError: If there are more than 5,000 lineups, `episodes` is out of range, or an episode has more
            rounds than there are held-out users, as by default in the prediction environment on digits. In
            that case the message gives the largest `max_cycles`.
        GameError: If a `Game` has `is_symmetric=True`, but a policy's return depends on its seat.

    Example:
        >>> import compete_env as ce
        >>> policies = {"enter": ce.baselines.Always(), "abstain": ce.baselines.Never()}
        >>> table = ce.payoffs("compete_env/Strategy-v0", policies, episodes=10, n_agents=2, max_cycles=100)
        >>> table.means.loc["enter"].round(1).to_dict()
        {'enter': 25.0, 'abstain': 75.0}
        >>> table.equilibrium().mixture
        {'enter': 1.0, 'abstain': 0.0}
    """
    for name in settings.keys() & {"rounds", "rivals"}:
        raise TypeError(
            f"payoffs does not accept {name}={settings[name]!r}: "
            "policies fills all seats, and max_cycles sets the number of rounds"
        )
    game = create_evaluation_game(id, settings, "max_cycles")
    entrants = assign_entrant_names(policies)
    seed = resolve_seed(seed)
    episodes = check_int("episodes", episodes, 2, MAX_EPISODES)
    game_setting_names = {"learner", *game.game_setting_names} - {"n_agents"}
    rules_text = game.market.rules.format_settings(
        f"{game.market.n_agents} seats",
        f"{episodes:,} episodes of {game.rounds:,} rounds",
        f"seed={seed}",
        *(f"{name}={settings[name]!r}" for name in settings if name in game_setting_names),
    )
    evaluator = LineupEvaluator(game, derive_episode_keys(seed, episodes), progress)
    return Payoffs(f"{id} on {game.market.data.name}: {rules_text}", evaluator, entrants)


@dataclass(frozen=True, eq=False)
class Equilibrium:
    """A Nash equilibrium of a `Payoffs` table, which `Payoffs.equilibrium` returns.

    Each seat has a mixed strategy, from which it draws its policy independently of the other seats. The
    equilibrium is exact for the table's mean returns, so its `regret` is 0 unless the search failed. To
    measure the effect of sampling noise, pass it to `Payoffs.regret` of a table with another `seed`.

    Attributes:
        mixture: Each policy's probability by name, averaged over the seats.
        value: The mean return, averaged over the seats.
        regret: The maximum gain of any seat from a unilateral deviation to one of the table's policies.
        error: The maximum standard error of those gains. A `regret` below it, including 0, may be noise.
        seat_mixtures: For each seat, each policy's probability by name.
        seat_values: Each seat's mean return.
    """

    mixture: dict[str, float]
    value: float
    regret: float
    error: float
    seat_mixtures: list[dict[str, float]]
    seat_values: list[float]

    def __str__(self) -> str:
        descriptions = [
            ", ".join(
                f"{name} {probability:.1%}" for name, probability in mixture.items() if probability >= 5e-4
            )
            + f": return {value:z.2f}"
            for mixture, value in zip(self.seat_mixtures, self.seat_values)
        ]
        regret = f"regret {self.regret:.2g} ±{self.error:.2g}"
        if len(set(descriptions)) == 1:
            return f"{descriptions[0]}, {regret}"
        return "\n  ".join([regret, *(f"seat {seat}: {text}" for seat, text in enumerate(descriptions))])


class Payoffs:
    """The empirical payoff table that `payoffs` returns.

    Printing it shows `means` with their standard errors, and an equilibrium.

    Args:
        title: A description of the environment and its settings.
        evaluator: The object that plays the lineups, which `payoffs` creates.
        policies: The policies by name.

    Attributes:
        title: A description of the environment and its settings.
        policies: The policies by name, including those from `add_policy`.
        names: The policy names, in order.
        lineups: An array of indices into `names`, of shape (lineups, seats).
        returns: An array of episode returns, of shape (lineups, seats, episodes).
    """

    def __init__(self, title: str, evaluator: LineupEvaluator, policies: dict[str, Any]) -> None:
        self.title = title
        self._evaluator = evaluator
        self._is_symmetric = evaluator.game.is_symmetric
        self._set_results(policies, evaluator.evaluate_lineups(policies))

    def add_policy(self, name: str, policy: Any) -> Self:
        """Add a policy to this table, by playing the lineups that contain it on the same episodes.

        Args:
            name: A name that is not in the table.
            policy: A policy, or an agent if the environment accepts them.

        Returns:
            This table, which is unchanged if an exception is raised.

        Raises:
            TypeError: If `name` is not a string, or `policy` cannot play this environment.
            ValueError: If `name` is in the table, there would be more than 5,000 lineups, or a policy of the
                table has changed, which a replay against itself detects.
        """
        if not isinstance(name, str):
            raise TypeError(f"name must be a string, got {name!r}")
        if name in self.names:
            raise ValueError(f"name must not be among the table's names {self.names}, got {name!r}")
        policies = assign_entrant_names(self.policies | {name: policy})
        known_results = LineupResults(self.lineups, self.returns, self._user_metrics)
        self._set_results(policies, self._evaluator.evaluate_lineups(policies, known_results))
        return self

    @cached_property
    def table(self) -> pd.DataFrame:
        """A frame with a row for each `lineup` and `policy` in it or, in an asymmetric game, for each `seat`.

        The other columns are the `mean` return, its `standard_error`, and the lineup's mean `user_quality`,
        `served` and `user_surplus`.
        """
        import pandas as pd

        rows = []
        for lineup, returns, user_metrics in zip(self.lineups, self.returns, self._user_metrics):
            names = tuple(self.names[policy_index] for policy_index in lineup)
            for seat, policy_index in enumerate(lineup):
                equivalent_seats = np.flatnonzero(lineup == policy_index) if self._is_symmetric else [seat]
                if seat == equivalent_seats[0]:
                    policy_returns = returns[equivalent_seats].mean(0)
                    error = compute_standard_error(policy_returns)
                    rows.append((names, seat, names[seat], policy_returns.mean(), error, *user_metrics))
        columns = ["lineup", "seat", "policy", "mean", "standard_error", *USER_METRICS]
        table = pd.DataFrame(rows, columns=columns)
        return table.drop(columns="seat") if self._is_symmetric else table

    @property
    def means(self) -> pd.DataFrame:
        """The mean return of each policy (row) when all other seats use one rival policy (column).

        In an asymmetric game it is averaged over the policy's seat.
        """
        import pandas as pd

        return pd.DataFrame(
            self._pairwise_returns.mean(2),
            index=pd.Index(self.names, name="policy"),
            columns=pd.Index(self.names, name="rivals"),
        )

    def equilibrium(self) -> Equilibrium:
        """Find the Nash equilibrium with the highest mean return.

        In a symmetric game it is the best symmetric equilibrium. It says nothing about policies outside the
        table, which `estimate_exploitability` searches by training.

        Returns:
            The first `Equilibrium` of `equilibria()`.
        """
        return self._evaluate_profile(self._equilibria[0])

    def equilibria(self) -> list[Equilibrium]:
        """Find Nash equilibria of the mean returns.

        For two seats and up to 10 policies, the list is complete, because the method enumerates the vertices
        of both best-response polytopes. If returns tie, the equilibria can form a continuum, of which the
        list has the extreme points.

        For a larger asymmetric table, the list has every pure equilibrium. It also has mixed ones from the
        Lemke-Howson algorithm for two seats, or from local searches with random starts for more seats. For a
        larger symmetric table, the method searches for symmetric equilibria on the smallest supports and from
        random starts. If a search finds no equilibrium, the list has the profile with the least regret.

        Returns:
            A list of `Equilibrium` objects in descending order of value. In a symmetric game the symmetric
            ones come first.
        """
        return [self._evaluate_profile(profile) for profile in self._equilibria]

    def regret(self, mixture: Equilibrium | Mixture | Sequence[Mixture]) -> float:
        """Compute the most that a seat gains by deviating alone from `mixture` to a policy of the table.

        Args:
            mixture: An `Equilibrium`; a dict of probabilities by policy name, or one policy's name, for all
                seats; or a list with one of those two for each seat.

        Returns:
            The maximum gain in mean return, which is 0 at an equilibrium of this table.

        Raises:
            TypeError: If `mixture` has another type.
            ValueError: If `mixture` has an unknown name, is not a probability distribution, or is a list
                whose length is not the number of seats.
        """
        n_seats = self.lineups.shape[1]
        mixtures: Any = mixture.seat_mixtures if isinstance(mixture, Equilibrium) else mixture
        if not isinstance(mixtures, list | tuple):
            mixtures = [mixtures] * n_seats
        profile = np.array([self._validate_mixture(seat_mixture) for seat_mixture in mixtures])
        if len(profile) != n_seats:
            raise ValueError(f"mixture must have an element for each of {n_seats} seats, got {len(profile)}")
        return self._evaluate_profile(profile).regret

    def plot(self, ax: Axes | None = None) -> Figure:
        """Draw a heat map of `means`, with an extra column for the returns against the equilibrium.

        Args:
            ax: The axes to draw on. By default a new figure is created.

        Returns:
            The figure. Its row labels show each policy's equilibrium probability.
        """
        mixture = self._equilibria[0].mean(0)
        equilibrium_returns = self._compute_episode_returns(self._equilibria[0]).mean(0)
        returns = np.concatenate([self._pairwise_returns, equilibrium_returns[:, None]], axis=1)
        means = returns.mean(2)
        errors = compute_standard_error(returns)
        is_new_figure = ax is None
        figure, ax = get_or_create_axes(ax)
        if is_new_figure:
            side_length = 0.7 * min(len(means), _MAX_ANNOTATED_POLICIES) + 0.06 * max(map(len, self.names))
            figure.set_size_inches(side_length + 4.2, side_length + 1.5)
        row_labels = [
            f"{name} ({probability:.0%})" if probability >= 0.005 else name
            for name, probability in zip(self.names, mixture)
        ]
        draw_heat_map(ax, means, row_labels, [*self.names, "equilibrium"], label="a seat's mean return")
        ax.axvline(len(means) - 0.5, color=PALETTE[6])
        if len(means) <= _MAX_ANNOTATED_POLICIES:
            for (row, column), mean in np.ndenumerate(means):
                color = "white" if abs(mean) > 0.6 * np.abs(means).max() else "black"
                text = f"{mean:z.3g}\n±{errors[row, column]:.1g}"
                ax.text(column, row, text, ha="center", va="center", color=color, size=9)
        ax.set(xlabel="all the other seats", ylabel="policy (share in equilibrium)")
        ax.set_title(escape_label(self.title.partition(":")[0]))
        rotate_x_labels(ax)
        return figure

    def __repr__(self) -> str:
        return f"<Payoffs of {', '.join(self.names)}; {self.title}>"

    def __str__(self) -> str:
        rows = [["return against all", *self.names]]
        for name, returns_by_rival in zip(self.names, self._pairwise_returns):
            cells = [
                f"{returns.mean():z.2f} ±{compute_standard_error(returns):.2f}"
                for returns in returns_by_rival
            ]
            rows.append([name, *cells])
        table_text = format_table(rows)
        if not self._is_symmetric:
            table_text += (
                "\nThe seats differ. These are means over the seats, and .table has each seat's returns."
            )
        n_others = len(self._equilibria) - 1
        footnote = f"\n{n_others} more were found: see equilibria()" if n_others else ""
        return f"Payoffs in {self.title}\n\n{table_text}\n\nEquilibrium: {self.equilibrium()}{footnote}"

    def _set_results(self, policies: dict[str, Any], results: LineupResults) -> None:
        """Replace the contents of the table, and discard the cached properties."""
        self.policies = policies
        self.names = list(policies)
        self.lineups, self.returns, self._user_metrics = results
        game_class = SymmetricGame if self._is_symmetric else NormalFormGame
        self._game = game_class(self.lineups, self.returns.mean(2), len(policies))
        for name in ("table", "_equilibria", "_pairwise_returns"):
            vars(self).pop(name, None)

    @cached_property
    def _equilibria(self) -> list[np.ndarray]:
        return self._game.find_equilibria()

    @cached_property
    def _pairwise_returns(self) -> np.ndarray:
        """Returns by policy, rival policy and episode, averaged over the policy's seat."""
        pure_profiles = np.eye(len(self.names))[:, None].repeat(self.lineups.shape[1], 1)
        return np.stack([self._compute_episode_returns(profile).mean(0) for profile in pure_profiles], axis=1)

    def _validate_mixture(self, mixture: Any) -> np.ndarray:
        """Return the probability of each policy under `mixture`, which is a dict by name or one name."""
        if isinstance(mixture, str):
            mixture = {mixture: 1.0}
        if not hasattr(mixture, "keys"):
            raise TypeError(f"mixture must be a dict of probabilities by policy name, got {mixture!r}")
        mixture = dict(mixture)
        probabilities = np.array([mixture.get(name, 0) for name in self.names], float)
        unknown_names = mixture.keys() - set(self.names)
        is_distribution = (probabilities >= 0).all() and abs(probabilities.sum() - 1) < 1e-6
        if unknown_names or not is_distribution:
            raise ValueError(
                f"mixture must map names in {self.names} to probabilities that sum to 1, got {mixture}"
            )
        return probabilities

    def _compute_episode_returns(self, profile: np.ndarray) -> np.ndarray:
        """Return the expected returns against `profile` by seat, policy and episode.

        If the game and `profile` are both symmetric, there is one row for all seats.
        """
        if self._is_symmetric and is_symmetric_profile(profile):
            profile = profile[:1]
        returns = np.zeros((*profile.shape, self.returns.shape[2]))
        for seat in range(len(profile)):
            weights = self._game.compute_weights(profile, seat)
            for policy_index in range(len(self.names)):
                cells = (self.lineups == policy_index) & (weights > 0)
                returns[seat, policy_index] = weights[cells] @ self.returns[cells]
        return returns

    def _evaluate_profile(self, profile: np.ndarray) -> Equilibrium:
        """Return `profile` with its values, regret and standard error."""
        n_seats = self.lineups.shape[1]
        returns = self._compute_episode_returns(profile)
        profile_returns = profile[: len(returns), None] @ returns
        gains = returns - profile_returns
        seat_mixtures = np.broadcast_to(profile, (n_seats, len(self.names))).tolist()
        return Equilibrium(
            mixture=dict(zip(self.names, profile.mean(0).tolist())),
            value=float(profile_returns.mean()),
            regret=max(0.0, float(gains.mean(2).max().round(10))),
            error=float(compute_standard_error(gains).max()),
            seat_mixtures=[dict(zip(self.names, mixture)) for mixture in seat_mixtures],
            seat_values=np.broadcast_to(profile_returns.mean((1, 2)), n_seats).tolist(),
        )
