"""Steps a second of `make_torchrl_env`, relative to `vector_env`: python tests/benchmarks/torchrl_env.py"""

import time

import numpy as np
import torch
from torchrl.envs import ExcludeTransform

import compete_env as ce

MARKET_COUNT = 1024
STEP_COUNT = 200
REPEAT_COUNT = 3


def run_vector(envs, actions):
    envs.reset(seed=0)
    for step_actions in actions:
        envs.step(step_actions)


def run_torchrl_steps(env, actions):
    """Step as a collector does."""
    tensordict = env.reset(seed=0)
    for step_actions in torch.from_numpy(actions):
        tensordict["agents", "action"] = step_actions
        tensordict = env.step_and_maybe_reset(tensordict)[1]


def run_torchrl_rollout(env, actions):
    """Also draw random actions, and stack the steps."""
    env.rollout(len(actions), break_when_any_done=False)


def measure_cpu_time(function, *args):
    start = time.process_time()
    function(*args)
    return time.process_time() - start


def main():
    torch.set_num_threads(1)
    for name in ("Pricing", "Strategy", "Prediction", "Recommendation"):
        env_id = f"compete_env/{name}-v0"
        envs = ce.vector_env(env_id, MARKET_COUNT, max_cycles=STEP_COUNT)
        env = ce.make_torchrl_env(env_id, MARKET_COUNT, max_cycles=STEP_COUNT)
        shape = (STEP_COUNT, MARKET_COUNT, envs.n_players)
        actions = np.random.default_rng(0).integers(envs.single_action_space.n, size=shape)
        cases = {"vector": (run_vector, envs), "steps": (run_torchrl_steps, env)}
        if name == "Pricing":  # A rollout of the games with large observations takes gigabytes.
            cases["rollout"] = (run_torchrl_rollout, env)
            stateless_env = env.append_transform(ExcludeTransform("state"))
            cases["rollout without state"] = (run_torchrl_rollout, stateless_env)
        times = [[measure_cpu_time(*case, actions) for case in cases.values()] for _ in range(REPEAT_COUNT)]
        rates = dict(zip(cases, STEP_COUNT * MARKET_COUNT / np.min(times, axis=0)))
        vector_rate = rates.pop("vector")
        ratios = ", ".join(f"{case} {rate:,.0f} ({rate / vector_rate:.0%})" for case, rate in rates.items())
        print(f"{name}: vector {vector_rate:,.0f}, TorchRL {ratios}")


if __name__ == "__main__":
    main()
