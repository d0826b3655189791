"""Nash equilibria of a payoff table. A profile is an array of shape (seats, policies) of mixtures."""

import itertools
from collections import defaultdict
from collections.abc import Callable, Iterator
from functools import cached_property

import numpy as np

from compete_env.experiments.analysis.bimatrix import (
    MAX_EXACT_POLICIES,
    enumerate_equilibria,
    run_lemke_howson,
)

_MAX_SUPPORTS = 250  # supports are tried from the smallest; this covers all of them for up to 8 policies
_MIN_RESTARTS = 12
_MAX_RESTARTS = 200
_REGRET_TOLERANCE = 1e-9  # as a fraction of the payoff range


class NormalFormGame:
    """A game in which each seat has its own payoffs.

    Args:
        lineups: The policy index by lineup and seat. It has every ordering, in lexicographic order.
        means: The mean payoff by lineup and seat.
        n_policies: The number of policies.
    """

    def __init__(self, lineups: np.ndarray, means: np.ndarray, n_policies: int) -> None:
        self._lineups = lineups
        self._means = (means - means.min()) / (np.ptp(means) or 1)
        self._n_policies = n_policies
        self._n_seats = lineups.shape[1]
        self._min_restarts = 0 if self._n_seats == 2 else _MIN_RESTARTS

    def compute_weights(self, profile: np.ndarray, seat: int) -> np.ndarray:
        """Return, by lineup and seat, each cell's weight in the payoff of its policy in `seat`."""
        weights = np.zeros(self._lineups.shape)
        probabilities = profile[np.arange(self._n_seats), self._lineups]
        probabilities[:, seat] = 1
        weights[:, seat] = probabilities.prod(1)
        return weights

    def find_equilibria(self) -> list[np.ndarray]:
        """Enumerate the equilibria of a small game of two seats, or else search for some.

        Returns:
            The profiles in descending order of mean payoff or, if the search finds no equilibrium, the
            profile with the minimum regret.
        """
        if self._n_seats == 2 and self._n_policies <= MAX_EXACT_POLICIES:
            profiles = enumerate_equilibria(*self._compute_payoff_matrices())
        else:
            profiles = self._search_equilibria()
        return sorted(profiles, key=self._get_sort_key)

    def _get_sort_key(self, profile: np.ndarray) -> tuple[float, ...]:
        return (-self._evaluate_profile(profile)[1],)

    def _compute_payoffs(self, profile: np.ndarray) -> np.ndarray:
        """Return the normalized expected payoff by seat and policy, against the rest of `profile`."""
        seat_payoffs = []
        for seat, payoffs in enumerate(self._payoff_tensors):
            for opponent in reversed(range(self._n_seats)):
                if opponent != seat:
                    payoffs = payoffs.reshape(-1, self._n_policies) @ profile[opponent]
            seat_payoffs.append(payoffs)
        return np.array(seat_payoffs)

    @cached_property
    def _payoff_tensors(self) -> list[np.ndarray]:
        """Each seat's payoffs, by its own policy and then by those of the other seats."""
        shape = (self._n_policies,) * self._n_seats
        return [
            np.moveaxis(means.reshape(shape), seat, 0).ravel() for seat, means in enumerate(self._means.T)
        ]

    def _compute_payoff_matrices(self) -> np.ndarray:
        """Return the payoffs of a game of two seats, by seat, its policy and its opponent's policy."""
        pure_profiles = np.eye(self._n_policies)[:, None].repeat(2, 1)
        return np.stack([self._compute_payoffs(profile) for profile in pure_profiles], -1)

    def _evaluate_profile(self, profile: np.ndarray) -> tuple[float, float]:
        """Return the regret of `profile`, floored so that all equilibria tie, and its mean payoff."""
        payoffs = self._compute_payoffs(profile)
        values = (profile * payoffs).sum(1)
        return max((payoffs.max(1) - values).max(), _REGRET_TOLERANCE), round(values.mean(), 9)

    def _search_equilibria(self) -> list[np.ndarray]:
        """Return the distinct profiles of minimum regret among `_list_candidates` and random restarts."""
        profiles = list(self._list_candidates())
        scores = [self._evaluate_profile(profile) for profile in profiles]
        rng = np.random.default_rng(0)
        for restart in range(_MAX_RESTARTS):
            if restart >= self._min_restarts and min(scores)[0] <= _REGRET_TOLERANCE:
                break
            initial_profile = rng.dirichlet(np.ones(self._n_policies), len(profiles[0]))
            profiles.append(_solve_equilibrium(self._compute_payoffs, initial_profile))
            scores.append(self._evaluate_profile(profiles[-1]))
        min_regret = min(scores)[0]
        unique_profiles: dict[tuple[bytes, float], np.ndarray] = {}
        for profile, (regret, payoff) in zip(profiles, scores):
            if regret == min_regret:
                unique_profiles.setdefault(((profile > 0).tobytes(), round(payoff, 6)), profile)
        return list(unique_profiles.values())

    def _list_candidates(self) -> Iterator[np.ndarray]:
        """Yield the pure profiles of minimum regret and, for two seats, the Lemke-Howson equilibria."""
        if self._n_seats == 2:
            first_payoffs, second_payoffs = self._compute_payoff_matrices()
            for policy_index in range(self._n_policies):
                yield run_lemke_howson(first_payoffs, second_payoffs, policy_index)
        regrets = np.zeros(len(self._lineups))
        for seat, means in enumerate(self._means.T):
            _, opponent_indices = np.unique(np.delete(self._lineups, seat, 1), axis=0, return_inverse=True)
            best_means = np.zeros(len(means))
            np.maximum.at(best_means, opponent_indices, means)
            regrets = np.maximum(regrets, best_means[opponent_indices] - means)
        yield from np.eye(self._n_policies)[self._lineups[regrets <= regrets.min() + _REGRET_TOLERANCE]]


class SymmetricGame(NormalFormGame):
    """A game in which a payoff depends only on the player's policy and the opponents' policy counts.

    `lineups` has every multiset of policies once. A profile with one row is a mixture that all seats play.
    The search returns only such profiles, and the enumeration puts the symmetric ones first.
    """

    def __init__(self, lineups: np.ndarray, means: np.ndarray, n_policies: int) -> None:
        from scipy.special import gammaln

        super().__init__(lineups, means, n_policies)
        self._min_restarts = _MIN_RESTARTS
        # A matchup is a policy with a multiset of opponents. It has a cell for each seat with that policy.
        _, first_cells, matchup_indices, self._cell_counts = np.unique(
            np.arange(len(lineups))[:, None] * n_policies + lineups,
            return_index=True,
            return_inverse=True,
            return_counts=True,
        )
        self._matchup_indices = matchup_indices.reshape(lineups.shape)
        self._matchup_policies = lineups.ravel()[first_cells]
        policy_counts = np.array([np.bincount(lineup, minlength=n_policies) for lineup in lineups])
        seat_counts = np.eye(n_policies, dtype=int)[self._matchup_policies]
        self._opponent_counts = policy_counts[first_cells // self._n_seats] - seat_counts
        self._log_multinomials = gammaln(self._n_seats) - gammaln(self._opponent_counts + 1).sum(1)
        self._matchup_payoffs = np.bincount(matchup_indices.ravel(), self._means.ravel()) / self._cell_counts

    def compute_weights(self, profile: np.ndarray, seat: int) -> np.ndarray:
        return (self._compute_probabilities(profile, seat) / self._cell_counts)[self._matchup_indices]

    def _get_sort_key(self, profile: np.ndarray) -> tuple[float, ...]:
        return not is_symmetric_profile(profile), *super()._get_sort_key(profile)

    def _compute_payoffs(self, profile: np.ndarray) -> np.ndarray:
        weighted_payoffs = (
            self._compute_probabilities(profile, seat) * self._matchup_payoffs for seat in range(len(profile))
        )
        return np.stack([np.bincount(self._matchup_policies, payoffs) for payoffs in weighted_payoffs])

    def _compute_probabilities(self, profile: np.ndarray, seat: int) -> np.ndarray:
        """Return the probability of each matchup's opponent counts for a player in `seat`."""
        if len(profile) == 1:
            log_mixture = np.log(np.maximum(profile[0], 1e-300))
            return np.exp(self._log_multinomials + self._opponent_counts @ log_mixture)
        distribution: dict[tuple[int, ...], float] = {(0,) * self._n_policies: 1.0}
        for mixture in np.delete(profile, seat, 0):
            previous_distribution, distribution = distribution, defaultdict(float)
            for counts, probability in previous_distribution.items():
                for index in np.flatnonzero(mixture):
                    next_counts = (*counts[:index], counts[index] + 1, *counts[index + 1 :])
                    distribution[next_counts] += probability * mixture[index]
        return np.array([distribution.get(tuple(counts), 0.0) for counts in self._opponent_counts.tolist()])

    def _list_candidates(self) -> Iterator[np.ndarray]:
        """Yield the pure symmetric profiles, and a local solution on each of the smallest supports."""
        n_policies = self._n_policies
        yield from np.eye(n_policies)[:, None]
        supports = itertools.chain.from_iterable(
            itertools.combinations(range(n_policies), size) for size in range(2, n_policies + 1)
        )
        for support in itertools.islice(supports, _MAX_SUPPORTS):
            initial_mixture = np.bincount(support, minlength=n_policies) / len(support)
            yield _solve_equilibrium(self._compute_payoffs, initial_mixture[None])


def is_symmetric_profile(profile: np.ndarray) -> bool:
    """Return whether all seats of `profile` have the same mixture."""
    return bool((profile == profile[0]).all())


def _solve_equilibrium(
    compute_payoffs: Callable[[np.ndarray], np.ndarray], initial_profile: np.ndarray
) -> np.ndarray:
    """Return the result of a local search for an equilibrium within the support of `initial_profile`."""
    from scipy.optimize import least_squares

    support = initial_profile > 0
    support_size = support.sum()

    def decode_variables(variables: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the unnormalized profile, and a column with each seat's best payoff."""
        weights = np.zeros(support.shape)
        weights[support] = variables[:support_size]
        return weights, variables[support_size:, None]

    def compute_residuals(variables: np.ndarray) -> np.ndarray:
        """Return Fischer-Burmeister residuals: 0 only if each policy is unused or a best response."""
        weights, best_payoffs = decode_variables(variables)
        slacks = best_payoffs - compute_payoffs(np.abs(weights) / np.abs(weights).sum(1, keepdims=True))
        complementarity = weights + slacks - np.hypot(weights, slacks)
        return np.append(complementarity[support], weights.sum(1) - 1)

    initial_payoffs = compute_payoffs(initial_profile).max(1, where=support, initial=0)
    initial_guess = np.append(initial_profile[support], initial_payoffs)
    solution = least_squares(
        compute_residuals, initial_guess, method="lm", xtol=1e-14, ftol=1e-14, max_nfev=100
    )
    weights, _ = decode_variables(solution.x)
    weights[weights <= 1e-7] = 0
    return weights / weights.sum(1, keepdims=True) if weights.any(1).all() else initial_profile
