"""The loop on tensors, for all the seeds of a family of box problems as one batch."""

import torch

from torchkb import KLUCB, BernoulliGP, Challenger, recommend, select

OPENING, GROWTH = 5, 1.3  # as a Study has them


def search(coins, acquisition):
    """An answer for each coin. It refits whenever the results have grown by `GROWTH`."""
    dim, trials = coins[0].dim, coins[0].trials
    cube = torch.tensor([[0.0] * dim, [1.0] * dim], dtype=torch.float64)

    def play(X):
        pairs = zip(coins, X.tolist(), strict=True)
        return cube.new_tensor([[coin.play(x) for x in settings] for coin, settings in pairs])

    sobol = torch.quasirandom.SobolEngine(dim, scramble=True, seed=0).draw(OPENING - 1).double()
    X = torch.cat([cube.mean(0, keepdim=True), 0.25 + sobol / 2]).expand(len(coins), -1, -1)
    model, fitted_at = BernoulliGP(X, play(X), trials), OPENING
    for done in range(OPENING, coins[0].decisions):
        if done >= GROWTH * fitted_at:
            model, fitted_at = model.fit(), done
        if acquisition == "challenger":
            acq = Challenger(model, bounds=cube, trials=trials, seed=done)
        else:
            acq = KLUCB(model, trials=trials)
        X = select(acq, bounds=cube, seed=done)[0]
        model = model.condition_on_observations(X, play(X), trials)
    return recommend(model.fit(), bounds=cube)[:, 0].tolist()
