"""Can a better model that enters late gain market share, and who exits?"""

import compete_env as ce


def simulate_entry(seed, alpha, head_start):
    firms = {"10-NN": ce.KNN(10), "25-NN": ce.KNN(25)}
    market = ce.Competition("digits", firms, rounds=1200, seed=seed, alpha=alpha, seed_size=30)
    market.run(head_start).enter(ce.KNN(1), name="entrant", seed_size=3)
    market.run(200)
    active_seats = [0, 1, 2]
    for _ in range(4):  # A firm exits if it won less than 15% of the last 200 users.
        for seat in [seat for seat in active_seats if market.shares(200)[seat] < 0.15]:
            market.leave(seat)
            active_seats.remove(seat)
        market.run(100)
    exits = {f"exit_{seat}": seat not in active_seats for seat in range(3)}
    return {"entrant_share": market.shares(100)[2]} | exits


table = ce.study(simulate_entry, alpha=[1, 4, 8], head_start=[1, 50, 100, 200, 400, 600], replicates=40)
print(table.drop(columns=["replicate", "seed"]).groupby(["alpha", "head_start"]).mean().round(2))
ce.plot_sweep(table, "entrant_share", x="head_start", title="600 rounds after entry").savefig("entry.png")
print("Saved entry.png")
