"""Real tables as the benchmarks encode, split and score them.

A table has a `success` column (0/1 or true/false), or `successes` and `trials`. Every other column
is an input: numbers are scaled to [0, 1], and text is one-hot. So every peer gets the same tensors.
"""

import numpy as np
import pandas as pd
import torch

MAX_CATEGORIES = 100


def load(path, **read_options):
    """The inputs as written, and as tensors the encoded inputs, the successes and the trials."""
    table = pd.read_csv(path, keep_default_na=False, na_values=[""], **read_options)
    table = table.dropna(how="all").dropna(how="all", axis="columns").apply(tidy)
    known = {"success", "successes", "trials"}
    table.columns = [
        name.lower() if name.lower() in known else name for name in tidy(table.columns)
    ]
    outcomes = ["success"] if "success" in table else ["successes", "trials"]
    if not set(outcomes) < set(table):
        raise ValueError(
            "The first line must name the inputs, and `success` or `successes` and `trials`. "
            f"It names {list(table)}."
        )
    for name, column in table.items():
        check(column, is_outcome=name in outcomes)
    settings = table.drop(columns=outcomes)
    X = pd.get_dummies(settings).astype(float)
    X = ((X - X.min()) / (X.max() - X.min())).fillna(0)  # a constant column gives 0 / 0
    counts = table[outcomes].astype(float)
    successes = counts[outcomes[0]]
    trials = counts.get("trials", pd.Series(1.0, counts.index))
    refuse(successes, (successes % 1 != 0) | ~successes.between(0, trials), "a count of successes")
    return settings, *(torch.tensor(values.to_numpy()) for values in (X, successes, trials))


def tidy(column):
    """Stray spaces, and two spellings of one accent, must not split a category."""
    if pd.api.types.infer_dtype(column) != "string":
        return column
    return column.str.strip().str.normalize("NFC")


def check(column, is_outcome):
    """Refuse gaps, and a column of numbers that a stray word would turn into categories."""
    refuse(column, column.isna(), "a value")
    is_text = ~np.isfinite(pd.to_numeric(column, errors="coerce"))
    numeric = ~is_text | column.astype(str).str.fullmatch(r"-?\d[\d,. ]*")
    if is_outcome or numeric.mean() >= 0.5 or column.nunique() > MAX_CATEGORIES:
        refuse(column, is_text, "a finite number")


def refuse(column, bad, wanted):
    if bad.any():
        row = bad.idxmax()
        raise ValueError(f"Row {row + 1} of `{column.name}` needs {wanted}, not '{column[row]}'.")


def held_out(n, seed=0):
    """A quarter of the rows."""
    return torch.from_numpy(np.random.default_rng(seed).permutation(n) % 4 == 0)


def log_loss(rate, successes, trials):
    """Nats for each trial."""
    total = torch.xlogy(successes, rate) + torch.special.xlog1py(trials - successes, -rate)
    return float(-total.sum() / trials.sum())
