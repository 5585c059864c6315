"""The priors that a statement averages over, each solved for the same results.

The fitted prior is smooth, and expects a peak. Beside it stands a rough one that expects nothing,
and each is weighed by its evidence, as in Bayesian model averaging (Hoeting et al. 1999).
"""

from collections.abc import Callable
from dataclasses import replace

import torch
from torch import Tensor

from torchkb.models.effects.exceptions import Exceptions
from torchkb.models.effects.main_effects import MainEffects
from torchkb.models.effects.matern import Matern
from torchkb.models.effects.pairs import Pairs
from torchkb.models.effects.rough import Rough
from torchkb.models.exceptions import exception_chances
from torchkb.models.hyperparameters import Hyperparameters
from torchkb.models.latent import LatentGP
from torchkb.models.mixture import Doubts, Mixture
from torchkb.models.observations import Observations
from torchkb.models.process import PosteriorProcess, SparseProcess
from torchkb.models.sites import ROUGH_TOLERANCE
from torchkb.models.specification import Specification
from torchkb.models.tried import Tried
from torchkb.numerics.caching import cached_property
from torchkb.numerics.modes import outside_inference

_MOST_ROWS = 1024  # for the rough prior, which needs an inducing point at nearly every row
_NEGLIGIBLE = 1e-3  # a weight

#: From a posterior over all of the model's columns to one over the first few.
View = Callable[[SparseProcess], PosteriorProcess]


class Shapes:
    """Those of a `fitted` model. Each is solved when it is first needed.

    Attributes:
        others: Further models of the same results, with the same prior odds as the fitted one.
    """

    def __init__(self, fitted: LatentGP, others: tuple[LatentGP, ...] = ()) -> None:
        self.fitted, self.others = fitted, others
        self._doubts: dict[int, tuple[Tried, Tensor, SparseProcess]] = {}

    @outside_inference()
    def mixture(self, view: View = lambda whole: whole) -> Mixture:
        """What is stated. With a kernel or a mean of the user's, that is the fitted prior alone."""
        own = view(self.fitted.process())
        if not self._is_in_doubt:
            return Mixture([own], own.train_X.new_ones(1, dtype=torch.float64))
        processes, weights, roughness = self._weighed
        tried, chances, unpooled = self._at_settings(own.train_X.shape[-1])
        doubts = Doubts(tried, roughness, chances, view(unpooled))
        return Mixture([own, *map(view, processes)], weights, doubts)

    @property
    def _is_in_doubt(self) -> bool:
        prior = self.fitted.prior
        is_default = all(p is None for p in (prior.covar_module, prior.mean_module, prior.released))
        is_one_to_many = getattr(prior.input_transform, "is_one_to_many", False)
        return is_default and not is_one_to_many and bool(self.fitted.rows.trials.any())

    @cached_property
    def _weighed(self) -> tuple[list[SparseProcess], Tensor, Tensor]:
        """The other shapes, all the weights (`batch x c`), and the rough one's (`batch x 1`)."""
        rough = self._rough()
        models = [self.fitted, *self.others, *rough]
        weights = torch.stack([model.log_evidence() for model in models], -1).softmax(-1)
        roughness = weights[..., -1:] if rough else torch.zeros_like(weights[..., :1])
        return [model.process() for model in models[1:]], weights, roughness

    def _rough(self) -> list[LatentGP]:
        """The rough model, unless there are too many rows or no input for it to act on."""
        effects, rows = self.fitted.prior.effects, self.fitted.rows
        if len(rows.points) > _MOST_ROWS or not effects.layout_on(rows.X.device).main_lengths.any():
            return []
        absent = (type(e) for e in effects.specification.effects if not effects.has(e))
        specification = effects.specification.without(MainEffects, Pairs, Matern, *absent)
        specification = replace(specification.with_effects(Rough()), window_odds=0.0)
        (model := self._model(specification, rows)).fit()
        return [model]

    def _at_settings(self, width: int) -> tuple[Tried, Tensor, SparseProcess]:
        """The tried settings, the chance that each is an exception, and the posterior if it is."""
        if width not in self._doubts:
            process, effects = self.fitted.process(), self.fitted.prior.effects
            tried = Tried(process, effects, width)
            chances = exception_chances(process, tried)
            if chances.max() > _NEGLIGIBLE:
                specification = effects.specification.with_effects(Exceptions(tried.columns))
                process = self._model(specification, process.rows).process()
            self._doubts[width] = tried, chances, process
        return self._doubts[width]

    def _model(self, specification: Specification, rows: Observations) -> LatentGP:
        effects = self.fitted.prior.effects.adapted(specification, rows.X)
        prior = Hyperparameters(effects, None, None, self.fitted.prior.input_transform)
        rows = rows._replace(X=rows.X.detach(), is_inducing=rows.trials > 0)
        return LatentGP(rows, prior.copy(), self.fitted.num_inducing, ROUGH_TOLERANCE)
