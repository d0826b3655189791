"""Training of policies by PPO, their storage, and best responses. Only `ppo.py` imports torch."""
