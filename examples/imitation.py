"""What if firms train on their rivals' winning outputs? Each loser uses that output as the user's label."""

from matplotlib.figure import Figure

import compete_env as ce


def imitate_winner(event, rng):
    output = event.predictions[event.winner]
    losers = [seat for seat in range(len(event.predictions)) if seat != event.winner]
    return [ce.Feedback(event.winner), *(ce.Feedback(seat, target=output) for seat in losers)]


grid = {"alpha": [0, 1, 2, 4, 8], "feedback": ["winner", imitate_winner, "all"]}
table = ce.sweep("digits", agent=ce.KNN(), n_agents=8, rounds=1000, **grid, replicates=20, n_jobs=1)
for measure in ("population_quality", "diversity", "user_quality"):
    summary = ce.summarize_sweep(table, measure, baseline={"feedback": "winner"})
    print(f"{measure}, minus that with feedback='winner'", summary.round(3).to_string(), sep="\n")

figure = Figure((9, 3.6), layout="constrained")
for measure, ax in zip(("population_quality", "diversity"), figure.subplots(1, 2)):
    ce.plot_sweep(table, measure, x="alpha", confidence_level=0.95, ax=ax)
figure.suptitle("Losers learn nothing (winner), the winning output (imitate_winner) or the true label (all)")
figure.savefig("imitation.png")
print("Saved imitation.png")
