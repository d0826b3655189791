"""Render a pricing episode as a GIF. One firm serves users far from its data for free, to win their rows."""

from PIL import Image

import compete_env as ce

env = ce.pricing_env("digits", render_mode="rgb_array")
firms = {"agent_0": ce.baselines.TwoPrices(), "agent_1": ce.baselines.ConstantPrice(0.5)}
observations, _ = env.reset(seed=0)
frames = []
while env.agents:
    observations, *_ = env.step({name: firm.act(observations[name]) for name, firm in firms.items()})
    if env.statistics()["rounds"] % 4 == 0:
        frames.append(Image.fromarray(env.render()))

palette = frames[-1].quantize(128, Image.Quantize.FASTOCTREE)  # A shared palette keeps the file small.
frames = [frame.quantize(palette=palette, dither=Image.Dither.NONE) for frame in frames]
durations_ms = [120] * (len(frames) - 1) + [3000]
frames[0].save("pricing.gif", save_all=True, append_images=frames[1:], duration=durations_ms, loop=0)
print("Profits:", env.statistics()["rewards"].round(1), "Saved pricing.gif")
