"""Results as the model takes them."""

from dataclasses import dataclass, replace

import torch
from torch import Tensor

from torchkb.models.data.cuts import Margins, at_cuts, place_cuts
from torchkb.models.data.points import Points
from torchkb.models.data.rows import row_keys
from torchkb.models.prior.effects.cut_effect import CutEffect
from torchkb.models.prior.specification import Specification

_MIN_SORTED_RESULTS = 10  # fewer may be in order by chance


@dataclass(frozen=True)
class Results:
    """Results in the order told. A success is the wanted outcome, also in a study that minimises.

    Attributes:
        X: `batch x n x d` encoded settings.
        successes: `batch x n`, like `trials`.
        told: `n` rising numbers, equal for results that were told together.
        batches: `n` numbers, equal for results that were run together.
        margins: If the outcome is measured, the margins of each result's trials: see
            `models.data.cuts`. A result that was told as counts has an empty tensor.
        against: If they are duels, the `n x k` chosen columns of each one's rival.
    """

    X: Tensor
    successes: Tensor
    trials: Tensor
    told: Tensor
    batches: Tensor
    margins: tuple[Tensor, ...] = ()
    against: Tensor | None = None

    @classmethod
    def none(cls, like: Tensor) -> "Results":
        """No results, for points like `like` (`batch x n x d`)."""
        X, numbers = like[..., :0, :], like.new_zeros(0, dtype=torch.long)
        return cls(X, X[..., 0], X[..., 0], numbers, numbers)

    def points(self, specification: Specification) -> Points:
        """`X` with the specification's covariates. Time is the batch's number; others are 0."""
        times = self.batches.to(self.trials)
        known = {"batch": times, "time": times}
        names = [effect.covariate for effect in specification.effects if effect.covariate]
        covariates = {name: known.get(name, torch.zeros_like(times)) for name in names}
        if specification.rival is not None:
            none = self.X[:, : len(specification.rival)]
            covariates["against"] = none if self.against is None else self.against
        return Points(self.X, covariates)

    @property
    def played(self) -> Tensor:
        """`X`, with each rival after its setting."""
        if self.against is None:
            return self.X
        rivals = torch.cat([self.against, self.X[:, self.against.shape[-1] :]], -1)
        return torch.stack([self.X, rivals], 1).flatten(0, 1)

    def rows(
        self, specification: Specification, cut_by: "Results"
    ) -> tuple[Points, Tensor, Tensor]:
        """Points, successes and trials. Values are cut at the quantiles of those of `cut_by`."""
        counts = self.points(specification), self.successes, self.trials
        if not specification.effect(CutEffect):
            return counts
        return at_cuts(*counts, self.all_margins(), place_cuts(cut_by.all_margins().values))

    def all_margins(self) -> Margins:
        """The margin of every trial that has a value."""
        lengths = self.told.new_tensor([len(part) for part in self.margins])
        return Margins(
            torch.cat([self.trials[:0], *self.margins]), torch.repeat_interleave(lengths)
        )

    def with_threshold(self, margin: float) -> "Results":
        """As if the threshold lay at that margin. A result with no values keeps its counts."""
        values, results = self.all_margins()
        gained = (values >= margin).to(self.trials) - (values >= 0).to(self.trials)
        successes = self.successes.index_add(0, results, gained)
        return replace(self, successes=successes, margins=tuple(m - margin for m in self.margins))

    def seem_sorted(self) -> bool:
        """Whether the results seem sorted by outcome, so that their order is not that of time.

        Either all the rates are sorted, or yes/no results are sorted within each setting.
        """
        rates, settings = self.successes / self.trials, row_keys(self.X)
        is_yes_no = bool(((rates == 0) | (rates == 1)).all())
        as_a_whole = len(settings.unique()) > 1 and _is_sorted(rates, torch.zeros_like(settings))
        return as_a_whole or (is_yes_no and _is_sorted(rates, settings))

    def __len__(self) -> int:
        return len(self.told)

    def __getitem__(self, rows: slice | Tensor) -> "Results":
        columns = self.successes, self.trials, self.told, self.batches
        successes, trials, told, batches = (column[..., rows] for column in columns)
        places = torch.arange(len(self), device=told.device)[rows].tolist() if self.margins else []
        margins = tuple(self.margins[place] for place in places)
        against = None if self.against is None else self.against[rows]
        return Results(self.X[..., rows, :], successes, trials, told, batches, margins, against)

    def __add__(self, later: "Results") -> "Results":
        successes, trials, told, batches = (
            torch.cat([getattr(self, name), getattr(later, name)], -1)
            for name in ("successes", "trials", "told", "batches")
        )
        X, margins = torch.cat([self.X, later.X], -2), self.margins + later.margins
        rivals = [part.against for part in (self, later) if part.against is not None]
        against = torch.cat(rivals) if rivals else None
        return Results(X, successes, trials, told, batches, margins, against)


def _is_sorted(values: Tensor, groups: Tensor) -> bool:
    """Whether `values` only rise within `groups`, or only fall, too often to be chance."""
    groups, order = groups.sort(stable=True)
    steps = values[order].diff() * (groups.diff() == 0)
    varying = torch.isin(groups, groups[1:][steps != 0])
    return bool(varying.sum() >= _MIN_SORTED_RESULTS and ((steps >= 0).all() or (steps <= 0).all()))
