"""Exact Nash equilibria of a two-player game, from the vertices of its best-response polytopes.

A player's payoffs are in [0, 1], by its own policy and its opponent's. A profile has each player's mixture.
"""

import itertools

import numpy as np

MAX_EXACT_POLICIES = 10  # The enumeration solves C(2n, n) linear systems for each player.
_TOLERANCE = 1e-9
_MAX_CONDITION_NUMBER = 1e12


def enumerate_equilibria(first_payoffs: np.ndarray, second_payoffs: np.ndarray) -> list[np.ndarray]:
    """Return every extreme equilibrium. Any other one requires ties, and is a convex combination of these."""
    first_mixtures, second_responses = _enumerate_vertices(second_payoffs)
    second_mixtures, first_responses = _enumerate_vertices(first_payoffs)
    # In an equilibrium, neither player uses a policy that is not a best response to the other.
    first_deviates = (first_mixtures > 0) @ ~first_responses.T
    second_deviates = ~second_responses @ (second_mixtures > 0).T
    pairs = np.argwhere(~first_deviates & ~second_deviates)
    return [np.stack([first_mixtures[first], second_mixtures[second]]) for first, second in pairs]


def run_lemke_howson(first_payoffs: np.ndarray, second_payoffs: np.ndarray, policy_index: int) -> np.ndarray:
    """Return the equilibrium at the end of the pivoting path that starts with the first player's policy."""
    n_policies = len(first_payoffs)
    identity, ones = np.eye(n_policies), np.ones((n_policies, 1))
    # A column is a label: the first player's policies, and then the second's. Tableau i has i's mixture.
    tableaus = np.hstack([second_payoffs + 1, identity, ones]), np.hstack([identity, first_payoffs + 1, ones])
    labels = np.arange(2 * n_policies).reshape(2, n_policies)
    slack_labels = labels[::-1]
    bases = slack_labels.copy()
    label = policy_index
    for player in itertools.cycle(range(2)):
        tableau = tableaus[player]
        rows = np.flatnonzero(tableau[:, label] > _TOLERANCE)
        # The lexicographic ratio test prevents cycling if payoffs tie.
        for column in (-1, *slack_labels[player]):
            ratios = tableau[rows, column] / tableau[rows, label]
            rows = rows[ratios < ratios.min() + _TOLERANCE]
            if len(rows) == 1:
                break
        pivot_row = tableau[rows[0]] / tableau[rows[0], label]
        tableau -= np.outer(tableau[:, label], pivot_row)
        tableau[rows[0]] = pivot_row
        bases[player, rows[0]], label = label, bases[player, rows[0]]
        if label == policy_index:
            break
    weights = np.zeros((2, 2 * n_policies))
    np.put_along_axis(weights, bases, np.stack([tableau[:, -1] for tableau in tableaus]), 1)
    weights = np.take_along_axis(weights, labels, 1)
    weights[weights < _TOLERANCE] = 0
    return weights / weights.sum(1, keepdims=True)


def _enumerate_vertices(payoffs: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the opponent's mixtures at the vertices of {y >= 0: Ay <= 1}, and masks of the best responses.

    A is `payoffs` plus 1, which makes the polytope bounded.
    """
    payoffs = payoffs + 1
    n_policies = len(payoffs)
    vertex_batches = []
    for size in range(1, n_policies + 1):
        subsets = np.array(list(itertools.combinations(range(n_policies), size)))
        responses = subsets.repeat(len(subsets), 0)
        supports = np.tile(subsets, (len(subsets), 1))
        systems = payoffs[responses[:, :, None], supports[:, None]]
        is_regular = np.linalg.cond(systems, 1) < _MAX_CONDITION_NUMBER
        points = np.zeros((is_regular.sum(), n_policies))
        solutions = np.linalg.solve(systems[is_regular], np.ones(size))
        np.put_along_axis(points, supports[is_regular], solutions, 1)
        is_feasible = (points > -_TOLERANCE).all(1) & (points @ payoffs.T < 1 + _TOLERANCE).all(1)
        vertex_batches.append(points[is_feasible])
    vertices = np.concatenate(vertex_batches)
    vertices[vertices < _TOLERANCE] = 0
    is_best_response = vertices @ payoffs.T > 1 - _TOLERANCE
    # With ties, several systems give the same vertex, which its tight constraints identify.
    _, indices = np.unique(np.hstack([vertices > 0, is_best_response]), axis=0, return_index=True)
    return vertices[indices] / vertices[indices].sum(1, keepdims=True), is_best_response[indices]
