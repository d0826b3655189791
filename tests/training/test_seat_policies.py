import numpy as np
import pytest

import compete_env as ce
from compete_env.envs.baselines import Matcher
from compete_env.training.network import Network, initialize_parameters
from compete_env.training.rollouts import combine_networks

pytest.importorskip("torch")

PRICING = "compete_env/Pricing-v0"


def train_briefly(train=ce.train_seat_policies, **options):
    return train(PRICING, **{"steps": 3000, "seed": 0, "max_cycles": 20} | options)


def test_seats_with_identical_observations_learn_prices_for_their_costs():
    costs = [0.0, 0.7]
    settings = {"cost": ce.PerAgent(costs), "max_cycles": 5, "seed_size": 50, "reward": "probability"}
    env_id = "compete_env/DataPurchase-v0"
    policies = ce.train_seat_policies(env_id, steps=40_000, seed=0, **settings)
    observations = np.array([[0.7, 0.2, 0.5]], np.float32)
    low_cost_price, high_cost_price = (policy.act(observations)[0, 0] / 10 for policy in policies)
    assert low_cost_price < costs[1] <= high_cost_price
    low_cost_return, high_cost_return = (policy.history.mean_return.iloc[-1] for policy in policies)
    assert low_cost_return > 1 > high_cost_return > policies[1].history.mean_return.iloc[0]


@pytest.mark.parametrize("recurrent", [False, True])
def test_training_repeats_for_seed_and_skips_rival_seats(recurrent):
    first, second = (train_briefly(rivals=[None, Matcher(), None], recurrent=recurrent) for _ in range(2))
    assert [policy.deterministic for policy in first] == [False, False]
    np.testing.assert_equal([policy.parameters for policy in first], [policy.parameters for policy in second])
    assert not np.array_equal(first[0].parameters["output.bias"], first[1].parameters["output.bias"])


def test_one_trained_seat_equals_train_policy():
    (policy,) = train_briefly(rivals=Matcher())
    np.testing.assert_equal(policy.parameters, train_briefly(ce.train_policy, rivals=Matcher()).parameters)


def test_each_row_has_outputs_and_hidden_state_of_its_seat_network():
    rng = np.random.default_rng(0)
    seat_parameters = [initialize_parameters(4, 3, 16, True, rng) for _ in range(3)]
    for parameters in seat_parameters:
        parameters["output.weight"][:] = rng.normal(size=parameters["output.weight"].shape)
    networks = combine_networks(seat_parameters)
    observations = rng.random((6, 4), np.float32)
    hidden_states = networks.create_hidden_states(6)
    outputs = networks.compute_outputs(observations, hidden_states)
    for row in range(6):
        network = Network.from_parameters(seat_parameters[row % 3])
        expected_states = network.create_hidden_states(1)
        expected_outputs = network.compute_outputs(observations[row : row + 1], expected_states)
        np.testing.assert_array_equal(outputs[row], expected_outputs[0])
        np.testing.assert_array_equal(hidden_states[row], expected_states[0])


def test_training_on_held_out_users_is_rejected():
    with pytest.raises(ValueError, match="split must be 'train'"):
        train_briefly(split="test")
