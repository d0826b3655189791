import itertools

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from markets import CLASSIFICATION_DATA

import compete_env as ce
from compete_env.envs.baselines import Always, ConstantPrice, GrimTrigger, Matcher, Never, Random, TwoPrices
from compete_env.experiments.analysis.equilibria import NormalFormGame, SymmetricGame

STRATEGY, PRICING = "compete_env/Strategy-v0", "compete_env/Pricing-v0"
PREDICTION = "compete_env/Prediction-v0"


def test_payoff_cells_match_play_averaged_over_seat_rotations():
    policies = {"in": Always(), "random": Random(), "out": Never()}
    payoffs = ce.payoffs(
        STRATEGY, policies, episodes=20, seed=3, data=CLASSIFICATION_DATA, n_agents=3, max_cycles=30
    )
    assert payoffs.table.lineup.nunique() == 10
    env = ce.strategy_env(CLASSIFICATION_DATA, n_agents=3, max_cycles=30, split="test")
    rotated_results = [
        ce.play(env, np.roll([Random(), Always(), Always()], shift), seed=3, episodes=20)
        for shift in range(3)
    ]
    rewards = np.mean(
        [
            np.roll(result.reward.to_numpy().reshape(20, 3), -shift, 1)
            for shift, result in enumerate(rotated_results)
        ],
        0,
    )
    row = payoffs.table[payoffs.table.lineup == ("in", "in", "random")].iloc[0]
    returns = rewards[:, 1:].mean(1)
    assert (row.policy, row.served) == ("in", 1)
    assert (row["mean"], row.standard_error) == pytest.approx((returns.mean(), returns.std(ddof=1) / 20**0.5))
    assert payoffs.means.loc["random", "in"] == pytest.approx(rewards[:, 0].mean())
    assert payoffs.means.loc["in", "out"] == pytest.approx(30 * 0.75)


def test_entry_game_equilibrium_matches_analytic_solution():
    """At alpha=0, if k seats each enter with probability p, an entrant's revenue is (1 - (1-p)^k) / kp."""
    settings = {"data": CLASSIFICATION_DATA, "alpha": 0, "reward": "probability", "max_cycles": 1}
    payoffs = ce.payoffs(STRATEGY, [Always(), Never()], episodes=2, entry_cost=(1 - 0.7**4) / 1.2, **settings)
    equilibrium = payoffs.equilibrium()
    assert equilibrium.mixture == pytest.approx({"Always": 0.3, "Never": 0.7})
    assert (equilibrium.value, equilibrium.regret) == pytest.approx((0, 0), abs=1e-9)
    assert payoffs.regret("Never") == pytest.approx(1 - (1 - 0.7**4) / 1.2)
    assert "Always 30.0%, Never 70.0%" in str(payoffs)
    assert payoffs.plot().axes[0].get_yticklabels()[0].get_text() == "Always (30%)"
    with pytest.raises(ValueError, match="sum to 1"):
        payoffs.regret({"Always": 0.5})


@given(st.integers(2, 5), st.integers(1, 4), st.integers(0, 10**6))
def test_equilibrium_of_random_game_has_zero_regret(n_policies, n_seats, seed):
    rng, payoff = np.random.default_rng(seed), {}
    lineups = np.array(list(itertools.combinations_with_replacement(range(n_policies), n_seats)))
    for lineup in lineups:  # the congestion penalty makes mixed equilibria common
        payoff |= {(policy, *lineup): rng.normal() - 2 * np.sum(lineup == policy) for policy in lineup}
    means = np.array([[payoff[policy, *lineup] for policy in lineup] for lineup in lineups])
    mixture, values = SymmetricGame(lineups, means, n_policies).find_equilibria()[0][0], np.zeros(n_policies)
    for policy, *opponents in itertools.product(range(n_policies), repeat=n_seats):
        values[policy] += mixture[opponents].prod() * payoff[policy, *sorted([policy, *opponents])]
    assert mixture.min() >= 0
    assert mixture.sum() == pytest.approx(1)
    assert values.max() - mixture @ values < 1e-6


def test_equivalent_policies_have_equal_payoffs_in_any_order():
    policies = {"expensive": ConstantPrice(0.7), "grim": GrimTrigger(), "cheap": ConstantPrice(0.4)}
    for order in (policies, dict(reversed(policies.items()))):
        payoffs = ce.payoffs(PRICING, order, episodes=100)
        assert payoffs.means.loc["expensive", "grim"] == pytest.approx(
            payoffs.means.loc["grim", "grim"], abs=1e-12
        )
        assert payoffs.equilibrium().value == pytest.approx(payoffs.means.loc["grim", "grim"])
        assert any(equilibrium.mixture["cheap"] == 1 for equilibrium in payoffs.equilibria())


def test_find_equilibria_returns_all_seven_in_coordination_game():
    lineups = np.array(list(itertools.combinations_with_replacement(range(3), 2)))
    means = (lineups[:, :1] == lineups[:, 1:]) * (lineups + 1.0)
    equilibria = SymmetricGame(lineups, means, 3).find_equilibria()
    assert len(equilibria) == 7
    np.testing.assert_allclose([equilibria[0][0], equilibria[-1][1]], [[0, 0, 1], np.array([6, 3, 2]) / 11])


def test_asymmetric_game_evaluates_every_seat_order():
    policies = {"cheap": ConstantPrice(0.2), "expensive": ConstantPrice(0.6)}
    payoffs = ce.payoffs(
        PRICING, policies, episodes=9, data=CLASSIFICATION_DATA, cost=ce.PerAgent([0, 0.2]), max_cycles=20
    )
    table = payoffs.table.set_index(["lineup", "seat"])["mean"]
    assert len(table) == 8
    assert table[("expensive", "cheap"), 1] == 0 < table[("cheap", "expensive"), 0]
    assert payoffs.means.loc["cheap", "expensive"] == pytest.approx(table[("cheap", "expensive"), 0] / 2)


def test_equilibrium_and_regret_are_by_seat_if_costs_differ():
    policies = {f"at {price}": ConstantPrice(price) for price in (0.2, 0.6, 1.0)}
    payoffs = ce.payoffs(PRICING, policies, episodes=30, cost=ce.PerAgent([0, 0.6]), max_cycles=40)
    means = payoffs.returns.mean(2).reshape(3, 3, 2)
    equilibrium = payoffs.equilibrium()
    first, second = (np.array(list(mixture.values())) for mixture in equilibrium.seat_mixtures)
    assert first[2] == 0
    assert second[2] == 1
    expected_values = [(means[..., 0] @ second).max(), (first @ means[..., 1]).max()]
    assert equilibrium.seat_values == pytest.approx(expected_values)
    assert equilibrium.regret == payoffs.regret(equilibrium) == 0
    assert "seat 1: at 1.0 100.0%" in str(payoffs)
    for i, j in np.ndindex(3, 3):
        expected = max(means[:, j, 0].max() - means[i, j, 0], means[i, :, 1].max() - means[i, j, 1])
        names = [payoffs.names[i], payoffs.names[j]]
        assert payoffs.regret(names[0] if i == j else names) == pytest.approx(expected)
    with pytest.raises(ValueError, match="each of 2 seats, got 1"):
        payoffs.regret(["at 0.2"])


def test_symmetric_game_lists_asymmetric_equilibria_last_and_accepts_mixtures_by_seat():
    settings = {"data": CLASSIFICATION_DATA, "alpha": 0, "reward": "probability", "max_cycles": 1}
    settings |= {"episodes": 2, "entry_cost": 0.6}
    payoffs = ce.payoffs(STRATEGY, [Always(), Never()], n_agents=2, **settings)
    entry_rates = [[mixture["Always"] for mixture in found.seat_mixtures] for found in payoffs.equilibria()]
    np.testing.assert_allclose([entry_rates[0], *sorted(entry_rates[1:])], [[0.8, 0.8], [0, 1], [1, 0]])
    payoffs = ce.payoffs(STRATEGY, [Always(), Never()], n_agents=3, **settings)
    assert payoffs.regret(["Never", "Always", "Never"]) == 0
    # The first seat earns 1/2 or 1/3, and pays 0.6. The last seat could gain less by never entering.
    mixtures = ["Always", "Always", {"Always": 0.25, "Never": 0.75}]
    assert payoffs.regret(mixtures) == pytest.approx(0.6 - 0.75 / 2 - 0.25 / 3)


@pytest.mark.parametrize("has_ties", [False, True])
@pytest.mark.parametrize(("n_seats", "n_policies"), [(1, 3), (2, 5), (2, 14), (3, 2)])
def test_equilibria_of_random_asymmetric_game_have_zero_regret(n_seats, n_policies, has_ties):
    lineups = np.array(list(np.ndindex((n_policies,) * n_seats)))
    for seed in range(3):
        means = np.random.default_rng(seed).normal(size=lineups.shape).round(0 if has_ties else 12)
        for profile in NormalFormGame(lineups, means, n_policies).find_equilibria():
            probabilities = profile[range(n_seats), lineups]
            assert probabilities.prod(1).sum() == pytest.approx(1)
            for seat in range(n_seats):
                weights = np.delete(probabilities, seat, 1).prod(1)
                values = np.bincount(lineups[:, seat], weights * means[:, seat])
                assert values.max() - profile[seat] @ values < 1e-6


def test_enumeration_finds_all_extreme_equilibria():
    def find_equilibria(first_payoffs, second_payoffs):
        means = np.stack([first_payoffs, second_payoffs], -1).reshape(-1, 2)
        lineups = np.array(list(np.ndindex(np.shape(first_payoffs))))
        return NormalFormGame(lineups, means, len(first_payoffs)).find_equilibria()

    assert len(find_equilibria(np.diag([1, 2, 3, 4, 5]), np.diag([5, 4, 3, 2, 1]))) == 2**5 - 1
    # The second player is indifferent, and the first matches the second's more probable policy.
    profiles = find_equilibria(np.eye(2), np.zeros((2, 2)))
    np.testing.assert_allclose(
        sorted(profile[:, 0].round(9).tolist() for profile in profiles), [[0, 0], [0, 0.5], [1, 0.5], [1, 1]]
    )


@pytest.mark.parametrize("cost", [0, ce.PerAgent([0, 0.2])])
def test_add_policy_plays_only_new_lineups_and_equals_full_table(cost):
    class CountingPolicy:
        call_count = 0

        def act(self, observations):
            self.call_count += 1
            return np.full(len(observations), 4)

    policies = {"counting": CountingPolicy(), "matcher": Matcher()}
    settings = {"episodes": 5, "cost": cost, "max_cycles": 10}
    expected = ce.payoffs(PRICING, policies | {"added": TwoPrices()}, **settings)
    payoffs = ce.payoffs(PRICING, policies, **settings)
    assert "added" not in str(payoffs) + str(payoffs.table)
    with pytest.raises(TypeError, match="added cannot enter"):
        payoffs.add_policy("added", Always())
    policies["counting"].call_count = 0
    assert payoffs.add_policy("added", TwoPrices()) is payoffs
    assert policies["counting"].call_count == 2 * 10 + 2 * 10  # The new lineups, and the replay.
    assert payoffs.table.equals(expected.table)
    assert str(payoffs) == str(expected)
    with pytest.raises(ValueError, match="must not be among"):
        payoffs.add_policy("added", Matcher())


@pytest.mark.parametrize(
    ("policies", "settings", "message"),
    [
        (
            [Random(i / 30) for i in range(30)],
            {},
            "30 policies with n_agents=4 give 40,920 lineups, expected at most 5,000",
        ),
        ([Always(), Never()], {"n_agents": 9000, "seed_size": 0}, "9,001 lineups"),
        ([Always(), Matcher()], {}, "Matcher cannot enter: .* plays only the pricing"),
        ([Always(), Never()], {"episodes": 1}, "episodes must be"),
    ],
)
def test_payoffs_rejects_invalid_arguments(policies, settings, message):
    with pytest.raises((TypeError, ValueError), match=message):
        ce.payoffs(STRATEGY, policies, **settings)


def test_policy_tournament_ranks_by_reward_and_resumes(tmp_path):
    policies = {"free": ConstantPrice(0), "switch": TwoPrices()}
    options = {"replicates": 2, "n_jobs": 1, "out": tmp_path}
    standings = ce.tournament("digits", policies, cost=0.1, **options)
    assert list(standings.ranking.index) == ["switch", "free"]
    assert standings.ranking.share["free"] > standings.ranking.share["switch"]
    game = standings.games.iloc[0]
    env = ce.pricing_env(cost=0.1, split="test")
    assert game.reward == ce.play(env, policies, seed=int(game.seed)).rewards[0]
    assert "reward against" in str(standings)
    assert standings.plot().axes[0].get_title() == "Head-to-head reward"
    assert ce.tournament("digits", policies, cost=0.1, **options).games.equals(standings.games)
    with pytest.raises(ValueError, match="contains a tournament"):
        ce.tournament("digits", policies, **options)


def test_tournament_accepts_policies_together_with_agents():
    entrants = {"zero": ce.Policy(lambda observation: 0), "knn": ce.KNN()}
    assert (
        ce.tournament(CLASSIFICATION_DATA, entrants, rounds=100, replicates=2, n_jobs=1).ranking.index[0]
        == "knn"
    )
    entrants = {"in": ce.Policy(lambda observation: 1), "out": ce.Policy(lambda observation: 0)}
    ranking = ce.tournament(
        CLASSIFICATION_DATA, entrants, env=STRATEGY, rounds=20, replicates=1, n_jobs=1
    ).ranking
    assert ranking.reward.to_dict() == {"in": 15, "out": 0}
    with pytest.raises(ValueError, match="pass env="):
        ce.tournament(CLASSIFICATION_DATA, entrants)


class LookupPolicy:
    """Predicts the true label of a training row of `CLASSIFICATION_DATA`, and otherwise a wrong label."""

    def act(self, observations):
        rows = (observations[:, :1] == CLASSIFICATION_DATA.features[:, 0]).argmax(1)
        return (CLASSIFICATION_DATA.targets[rows] + (rows >= CLASSIFICATION_DATA.n_train)) % 3


@pytest.mark.parametrize(("settings", "expected_quality"), [({}, 0), ({"split": "train"}, 1)])
def test_policies_are_compared_on_held_out_users_by_default(settings, expected_quality):
    policies = {"first": LookupPolicy(), "second": LookupPolicy()}
    payoffs = ce.payoffs(
        PREDICTION, policies, episodes=2, data=CLASSIFICATION_DATA, n_agents=2, max_cycles=20, **settings
    )
    assert set(payoffs.table.user_quality) == {expected_quality}
    standings = ce.tournament(
        CLASSIFICATION_DATA, policies, env=PREDICTION, rounds=20, replicates=2, n_jobs=1, **settings
    )
    assert set(standings.games.user_quality) == {expected_quality}


def test_comparison_rejects_episode_longer_than_held_out_users():
    policies = [Always(), Never()]
    with pytest.raises(ValueError, match=r"200 rounds.*max_cycles=\d+ or less.*split='train'"):
        ce.payoffs(STRATEGY, policies, data=CLASSIFICATION_DATA)
    with pytest.raises(ValueError, match="150 rounds"):
        ce.payoffs(STRATEGY, policies, data=CLASSIFICATION_DATA, max_cycles=150, split="test")
    with pytest.raises(ValueError, match=r"200 rounds.*pass rounds=\d+ or less"):
        ce.tournament(CLASSIFICATION_DATA, policies)
    with pytest.raises(ValueError, match=r"phase 0 lasts 150 rounds.*split='train'"):
        ce.payoffs(
            STRATEGY, policies, data=ce.Phases([(CLASSIFICATION_DATA, 150), (CLASSIFICATION_DATA, 50)])
        )
