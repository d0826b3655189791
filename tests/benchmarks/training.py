"""Speed of `train_policy` on the pricing task: python tests/benchmarks/training.py [--device cuda] [--sb3].

Without --sb3 it prints steps a second, training included. With it, it also prints the time that each trainer
needs to reach the target return, which takes under three minutes. Both use torch's default number of
threads, and neither's time includes imports or evaluation. Stable-Baselines3 stops at its first checkpoint
that reaches the target. The schedules of `train_policy` depend on its budget, so its time is that of the
smallest sufficient budget. The total time of all budgets up to that one is printed too.
"""

import argparse
import time

import compete_env as ce

TASK = ce.benchmark.tasks()["pricing"]
SELECTION_EPISODES = 1024
INITIAL_STEPS = 12_800


def time_training(steps, seed=0, rivals=TASK.rivals, **options):
    """Return a trained policy and the seconds that its training took."""
    start = time.perf_counter()
    policy = ce.train_policy(TASK.id, steps=steps, seed=seed, rivals=rivals, **options, **TASK.settings)
    return policy, time.perf_counter() - start


def measure_return(policy):
    """Return the mean return on training users, so that no stopping rule sees the held-out ones."""
    env = ce.pricing_env(**TASK.settings)
    episodes = ce.play(env, [policy, *TASK.rivals], seed=12345, episodes=SELECTION_EPISODES)
    return episodes.reward[::2].mean()


def iterate_train_policy(seed, device):
    """Yield steps, seconds and a policy for doubling budgets. Each run starts again, as its schedule must."""
    total_seconds = 0
    for doubling in range(12):
        policy, seconds = time_training(INITIAL_STEPS * 2**doubling, seed, device=device)
        total_seconds += seconds
        print(f"  train_policy's budgets so far took {total_seconds:.1f} s in total")
        yield policy.history.steps.iloc[-1], seconds, policy


def iterate_sb3(seed, normalize=False, **options):
    """Yield the total steps, the total seconds and the policy of one run, after each 20% more steps."""
    from stable_baselines3 import PPO
    from stable_baselines3.common.vec_env import VecNormalize

    envs = VecNormalize(TASK.sb3_env(64)) if normalize else TASK.sb3_env(64)
    model = PPO("MlpPolicy", envs, n_steps=200, seed=seed, device="cpu", **options)
    seconds = 0
    while True:
        start = time.perf_counter()
        model.learn(max(model.num_timesteps // 5, INITIAL_STEPS), reset_num_timesteps=False)
        seconds += time.perf_counter() - start
        yield model.num_timesteps, seconds, ce.Policy(model)


def time_to_return(name, checkpoints, target, timeout):
    """Return the seconds until a checkpoint reaches `target` or `timeout`, and whether it was `target`."""
    for steps, seconds, policy in checkpoints:  # noqa: B007
        mean_return = measure_return(policy)
        if mean_return >= target or seconds > timeout:
            break
    outcome = "reached" if mean_return >= target else "did not reach"
    print(f"{name} {outcome} {target}: {mean_return:.1f} after {steps:,} steps and {seconds:.1f} s")
    return seconds, mean_return >= target


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cpu")
    parser.add_argument("--steps", type=int, default=5_000_000)
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--sb3", action="store_true")
    parser.add_argument("--target", type=float, default=60, help="the return to reach")
    parser.add_argument("--timeout", type=float, default=45, help="training seconds for each trainer")
    args = parser.parse_args()

    time_training(INITIAL_STEPS, device=args.device)  # This loads the kernels and torch.
    for name, rivals in (("against the task's rivals", TASK.rivals), ("in self-play", None)):
        policy, seconds = time_training(args.steps, args.seed, rivals, device=args.device)
        print(
            f"{name}: {policy.history.steps.iloc[-1] / seconds:,.0f} steps a second, "
            f"and a held-out return of {ce.benchmark.score(policy, TASK).mean:.1f} against those rivals"
        )
    if args.sb3:
        limits = args.target, args.timeout
        seconds, _ = time_to_return("train_policy", iterate_train_policy(args.seed, args.device), *limits)
        sb3_options = {
            "SB3's defaults": {},
            "SB3 with normalization and large batches": {
                "normalize": True,
                "gamma": 1,
                "batch_size": 1600,
                "n_epochs": 4,
                "learning_rate": 3e-3,
                "ent_coef": 0.01,
            },
        }
        for name, options in sb3_options.items():
            sb3_seconds, is_reached = time_to_return(name, iterate_sb3(args.seed, **options), *limits)
            print(
                f"  {'' if is_reached else 'over '}{sb3_seconds / seconds:.1f} times as long as train_policy"
            )


if __name__ == "__main__":
    main()
