"""Study on a box problem, in the shape of the peers."""

from torchkb import Real, Study


def search(coin, seed, **options):
    return [*played(coin, seed, **options).best().params.values()]


def played(coin, seed, **options):
    names = [f"x{i}" for i in range(coin.dim)]
    if "start" in options:
        options["start"] = dict(zip(names, options["start"].tolist(), strict=True))
    study = Study(dict.fromkeys(names, Real(0, 1)), seed=seed, **options)
    for _ in range(coin.decisions):
        (suggestion,) = study.ask(trials=coin.trials)
        study.tell(suggestion, successes=coin.play([suggestion.params[name] for name in names]))
    return study
