"""Train both seats of the pricing game with TorchRL's MAPPO: python torchrl_mappo.py [--steps N].

Each seat has its own actor. The critic is centralized: it reads the observations of both seats.
"""

import argparse

import numpy as np
import torch
from tensordict.nn import TensorDictModule
from torchrl.collectors import Collector
from torchrl.envs import ObservationNorm, RewardScaling
from torchrl.modules import MaskedCategorical, MultiAgentMLP, ProbabilisticActor
from torchrl.objectives.multiagent import MAPPOLoss

import compete_env as ce

ENV_ID = "compete_env/Pricing-v0"
ROUNDS = 200
EPOCHS = 2
MINIBATCH_COUNT = 8
LEARNING_RATE = 3e-3
OBSERVATION, MASK, LOGITS, ACTION, REWARD, VALUE = (
    ("agents", name) for name in ("observation", "action_mask", "logits", "action", "reward", "value")
)

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--steps", type=int, default=1_500_000, help="total rounds, summed over all markets")
parser.add_argument("--seed", type=int, default=0)
args = parser.parse_args()

torch.manual_seed(args.seed)
torch.set_num_threads(1)
market_count = min(128, max(args.steps // ROUNDS, 1))
env = ce.make_torchrl_env(ENV_ID, market_count, max_cycles=ROUNDS, reward="probability")
# Confidence and novelty vary by only a few tenths, and returns reach 50.
env = env.append_transform(ObservationNorm(0.4, 0.2, in_keys=[OBSERVATION], standard_normal=True))
env = env.append_transform(RewardScaling(0.0, 0.1, in_keys=[REWARD]))
env.set_seed(args.seed)
_, seat_count, observation_size = env.observation_spec[OBSERVATION].shape


def create_network(out_key, output_size, centralized):
    network = MultiAgentMLP(
        observation_size,
        output_size,
        seat_count,
        centralized=centralized,
        share_params=False,
        num_cells=[64, 64],
    )
    return TensorDictModule(network, [OBSERVATION], [out_key])


actor = ProbabilisticActor(
    create_network(LOGITS, env.full_action_spec[ACTION].n, centralized=False),
    in_keys={"logits": LOGITS, "mask": MASK},
    out_keys=[ACTION],
    distribution_class=MaskedCategorical,
    return_log_prob=True,
)
loss = MAPPOLoss(actor, create_network(VALUE, 1, centralized=True))
loss.set_keys(action=ACTION, reward=REWARD, value=VALUE)
loss.make_value_estimator(gamma=1.0, lmbda=0.97)
optimizer = torch.optim.Adam(loss.parameters(), LEARNING_RATE)
update_count = max(args.steps // (ROUNDS * market_count), 1)
scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, update_count)
batch_size = ROUNDS * market_count
collector = Collector(
    env,
    actor,
    frames_per_batch=batch_size,
    total_frames=update_count * batch_size,
    auto_register_policy_transforms=False,
)

for update, batch in enumerate(collector):
    with torch.no_grad():
        loss.value_estimator(batch, params=loss.critic_network_params)
    samples = batch.exclude("next", "state").reshape(-1)
    for _ in range(EPOCHS):
        for rows in torch.randperm(batch_size).chunk(MINIBATCH_COUNT):
            terms = loss(samples[rows])
            optimizer.zero_grad()
            (terms["loss_objective"] + terms["loss_critic"] + terms["loss_entropy"]).backward()
            optimizer.step()
    scheduler.step()
    if update % 20 == 0:
        print(f"update {update}: returns {env.final_statistics['rewards'].mean(0).round(1)}")

policy = ce.Policy(actor, env=env)

# Tune a constant price against the trained seat 1, on the training users: each price has 64 markets.
price_indices = np.arange(11).repeat(64)[:, None]
envs = ce.vector_env(ENV_ID, len(price_indices), rivals=policy, max_cycles=ROUNDS)
envs.reset(seed=args.seed)
profits = sum(envs.step(price_indices)[1] for _ in range(ROUNDS))
best_price = int(profits.reshape(11, -1).mean(1).argmax()) / 10

print("Profit on held-out users, against the trained seat 1:")
test_env = ce.pricing_env(split="test", max_cycles=ROUNDS)
for player in (policy, ce.baselines.ConstantPrice(best_price), ce.baselines.TwoPrices()):
    rewards = ce.play(test_env, [player, policy], seed=args.seed + 1, episodes=256)["reward"][::seat_count]
    print(f"{rewards.mean():.1f} ± {rewards.sem():.1f}  {player!r}")
