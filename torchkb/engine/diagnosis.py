"""Tests of whether the results are disturbed: by noisy runs, by shared shifts, or by drift.

Each result is a Gaussian observation of the latent, by its site. With P the precision of these
under the model, and y their departures from the prior mean, a disturbance with correlation N has
the score statistic yᵀPNPy (Lin 1997). Its null distribution is taken as a scaled χ² with the same
mean and variance (Satterthwaite 1946). The p-values are therefore approximate.
"""

from dataclasses import replace

import torch
from torch import Tensor
from torch.special import gammaincc

from torchkb.engine.results import Results
from torchkb.models import BernoulliGP
from torchkb.models.data.layout import Number
from torchkb.models.data.rows import same_rows
from torchkb.models.prior.effect import Effect
from torchkb.models.prior.effects.batches import BatchEffect
from torchkb.models.prior.effects.drift import Drift
from torchkb.models.prior.effects.exceptions import DEPARTURE
from torchkb.models.prior.effects.main_effects import MainEffects
from torchkb.models.prior.effects.matern import TaperedMatern
from torchkb.models.prior.effects.runs import RunEffect
from torchkb.models.prior.terms import Prior
from torchkb.numerics.caching import cached_property
from torchkb.numerics.linalg import identity_like

KINDS: dict[str, type[Effect]] = {"runs": RunEffect, "batches": BatchEffect, "drift": Drift}
_MAX_TESTED = 512  # results in a test: the latest half of them, and a sample of the earlier ones
# Up to this p-value, an effect of time is compared with rival effects of the settings.
_MAX_P_TO_TEST_RIVALS = 0.05
# One rival is the model's Matérn, with its lengthscale divided by this.
_RIVAL_LENGTHSCALE_DIVISOR = 3.0
_MIN_GAUSSIAN_INFORMATION = 4.0  # the Fisher information from which a residual is about Gaussian


class Diagnosis:
    """Score tests of a model. Each kind of disturbance is tested given the model's other effects.

    Attributes:
        places: The indices of the n results that are tested.
        is_exception: Whether each tested result's setting is probably an exception.
    """

    @torch.no_grad()
    def __init__(self, model: BernoulliGP, results: Results) -> None:
        self._process, self._kernel = model.process(), model.effects
        specification, rows, q = self._kernel.specification, self._process.rows, self._process.q
        self.places = _sample(len(results), results.X.device)
        self._tested = tested = results[self.places]
        self._points = tested.points(specification)
        keys, order = rows.points.keys().sort()
        self._row_of = order[torch.searchsorted(keys, self._points.keys())]
        self._same_setting = same_rows(tested.X, tested.X)
        self.is_exception = model.shapes().exception_chances(tested.X) > 0.5
        self._has_duels = tested.against is not None

        m, v, likelihood = q.m[self._row_of], q.v[self._row_of], specification.likelihood
        slope = likelihood.expected(m, v, likelihood.statistics(tested.successes, tested.trials))[1]
        tau = tested.trials * likelihood.link.moments(m, v)[1].exp()  # the Fisher information
        # Work in units of each result's own noise, to avoid dividing by a precision near 0.
        root = (tau + 1e-300).sqrt()
        self._residuals = slope / root
        self._is_a_sample = len(tested) < len(results)
        self._y = self._residuals + root * (m - self._process.prior.mean(self._points))
        self._tau, self._scaling = tau, torch.outer(root, root)

    def is_modelled(self, kind: str) -> bool:
        effect = self._kernel.specification.effect(KINDS[kind])
        return effect is not None and self._kernel.has(effect)

    @torch.no_grad()
    def p_value(self, kind: str) -> float:
        """The p-value of one of `KINDS`, or 1 if these results could not reveal that kind."""
        if not (shapes := self._shapes(kind)):
            return 1.0
        # Late settings were chosen using results that the sample lacks, so they beat the sample's
        # prediction, which looks like drift. The residuals of the fit to all results avoid that.
        by_residuals = self._is_a_sample and kind != "runs" and not self.is_modelled(kind)
        y = self._residuals if by_residuals else self._y
        tau = self._tau
        precision = (
            self._precision(KINDS[kind]) if self.is_modelled(kind) else self._usual_precision
        )
        # Noisy runs inflate every statistic, so the tests of time are scaled by the scatter.
        scatter = 1.0 if kind == "runs" else max(1.0, float(y @ precision @ y) / len(y))
        kurtosis = (1 - 6 * tau / self._tested.trials) / (tau + 1e-300)

        def test(shape: Tensor) -> float:
            return _score_test(precision, y / scatter**0.5, shape * self._scaling, kurtosis)

        p_value = min(1.0, len(shapes) * min(map(test, shapes)))
        if kind == "runs" or p_value > _MAX_P_TO_TEST_RIVALS:
            return p_value
        # Settings change with time, so an effect of the settings that the model lacks would also
        # be significant here. Report an effect of time only if it beats those rivals.
        rivals = [self._same_setting.to(y), *self._shorter_materns()]
        return 1.0 if any(test(shape) <= p_value for shape in rivals) else p_value

    @torch.no_grad()
    def surprises(self) -> Tensor:
        """Each result's departure from what those before it predict, in standard deviations.

        It is 0 for a result with too few trials to be Gaussian.
        """
        lower = self._cholesky(self._covariance(None))
        surprises = torch.linalg.solve_triangular(lower, self._y.unsqueeze(-1), upper=False)
        return surprises.squeeze(-1) * (self._tau >= _MIN_GAUSSIAN_INFORMATION)

    @cached_property
    def _usual_precision(self) -> Tensor:
        return self._precision(None)

    def _precision(self, without: type[Effect] | None) -> Tensor:
        exceptions = DEPARTURE**2 * (self._same_setting & self.is_exception)
        return torch.cholesky_inverse(self._cholesky(self._covariance(without) + exceptions))

    def _covariance(self, without: type[Effect] | None) -> Tensor:
        """The prior covariance of the results, `n x n`, with a separate run effect for each."""
        effects = self._kernel.specification.without(RunEffect, without or RunEffect).effects
        prior = Prior(self._kernel.parts(self._process.rows, [*effects]))
        covariance = prior.against(self._points)(self._points)
        if prior.nugget is not None:
            covariance = covariance + prior.nugget.untried * self._same_setting
        if without is not RunEffect and self.is_modelled("runs"):
            run_variance = self._kernel.values()["runs"].square()
            covariance = covariance + run_variance * self._run_correlation()
        return covariance

    def _cholesky(self, covariance: Tensor) -> Tensor:
        scaled = covariance * self._scaling
        return torch.linalg.cholesky_ex(scaled + identity_like(scaled)).L

    def _shorter_materns(self) -> list[Tensor]:
        """The covariance of the model's Matérn, if it has one, at a shorter lengthscale."""
        materns = (term for term in self._kernel.steady_terms() if isinstance(term, TaperedMatern))
        sharp = (
            replace(m, inverse_lengthscale=_RIVAL_LENGTHSCALE_DIVISOR * m.inverse_lengthscale)
            for m in materns
        )
        return [term.against(self._points)(self._points) for term in sharp]

    def _run_correlation(self) -> Tensor:
        return torch.diag((self._tested.trials > 1).to(self._y))

    def _shapes(self, kind: str) -> list[Tensor]:
        """The `n x n` correlations that this kind of disturbance would add."""
        if kind == "runs":
            return [each] if (each := self._run_correlation()).any() else []
        if self._has_duels:  # A shift of both sides of a duel cancels.
            return []
        times = self._tested.batches.to(self._y)
        gaps = (times.unsqueeze(-1) - times).abs()
        has_neighbours = any(isinstance(one, Number) for one in self._kernel.specification.inputs)
        # Only a repeat or a neighbour at another time can show a change.
        if not (gaps if has_neighbours else gaps * self._same_setting).any():
            return []
        if kind == "batches":  # A batch of one result is a run.
            return [(gaps == 0).to(gaps)] if (gaps == 0).sum() >= 1.5 * len(times) else []
        main = self._kernel.specification.effect(MainEffects)
        moving = Prior(self._kernel.parts(self._process.rows, [main])) if main else None
        nearness = (-gaps / (gaps.max() + 1)).exp()
        return [
            nearness,
            *([nearness * moving.against(self._points)(self._points)] if moving else []),
        ]


def _sample(count: int, device: torch.device) -> Tensor:
    places = torch.arange(count, device=device)
    if count <= _MAX_TESTED:
        return places
    # Earlier results are taken eight in a row, which keeps batches together.
    earlier = places[: (count - _MAX_TESTED // 2) // 8 * 8].view(-1, 8)
    kept = torch.linspace(0, len(earlier) - 1, _MAX_TESTED // 16, device=device).round().long()
    return torch.cat([earlier[kept].flatten(), places[-_MAX_TESTED // 2 :]])


def _score_test(precision: Tensor, y: Tensor, shape: Tensor, kurtosis: Tensor) -> float:
    weighted, solved = precision @ shape, precision @ y
    mean, diagonal = weighted.trace(), (weighted * precision).sum(-1)
    # Counts are not Gaussian, and rare successes give the statistic a long tail.
    variance = 2 * (weighted * weighted.T).sum() + (kurtosis * diagonal.square()).sum().relu()
    if not (mean > 1e-9 and variance > 0):
        return 1.0
    return float(
        gammaincc(mean.square() / variance, (solved @ shape @ solved).relu() * mean / variance)
    )
