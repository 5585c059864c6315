"""Acquisition functions that score a `Forecast`, and so can fill a batch cheaply."""

from abc import abstractmethod
from collections.abc import Callable, Iterator
from itertools import count

import torch
from torch import Tensor

from torchkb.acquisition.base import RateAcquisition, Scorer
from torchkb.acquisition.lookahead import FLOOR, Forecast, Lookahead

Rule = Callable[[Tensor, Forecast], Tensor]  # (`b x q x d` points, forecast) to `b` scores


class Forecasting(RateAcquisition):
    """An acquisition whose score is a `rule` on what the `Lookahead` forecasts."""

    X_reference: Tensor | None = None

    @abstractmethod
    def rule(self, lookahead: Lookahead) -> Rule:
        """The function that scores the forecasts of this `lookahead`."""

    def scorer(self) -> Scorer:
        rule = self.rule(lookahead := self._lookahead())
        return lambda X: rule(X, lookahead(X))

    @torch.no_grad()
    def picks(self, pool: Tensor, copies: int, repeat: bool) -> Iterator[tuple[Tensor, Tensor]]:
        """Yield greedy picks from the `n x d` pool: `copies` of the best row, and their scores.

        Each pick is a rank-one downdate of the pool's covariance, so no kernel is evaluated again.
        """
        lookahead = self._lookahead()
        rule = self.rule(lookahead)
        X = pool.unsqueeze(-2)
        (m, v, logit, log_information, zero, cross, left), covariance = lookahead.apart(pool)
        noise = (-log_information).exp() / self.trials
        barred = torch.zeros_like(v)
        m, logit, log_information = (part.unsqueeze(-1) for part in (m, logit, log_information))
        for taken in count(0, copies) if repeat else range(len(pool)):
            before = zero + taken * self.trials
            each = None if cross is None else cross[:, None]
            forecast = Forecast(m, v.unsqueeze(-1), logit, log_information, before, each, left)
            scores, best = (rule(X, forecast) + barred).max(0, keepdim=True)
            points = pool[best].expand(copies, -1)
            if copies > 1:
                scores = rule(points.unsqueeze(-2), forecast.of_copies(best, copies, self.trials))
            yield points, scores
            scale = (v[best] + noise[best] / copies).rsqrt()
            explained = covariance[best][0] * scale
            v = covariance.addr_(explained, explained, alpha=-1).diagonal().clamp(min=FLOOR)
            if cross is not None and left is not None:
                theirs = cross[best][0] * scale
                cross = cross.addr(explained, theirs, alpha=-1)
                left = (left - theirs.square()).clamp(min=FLOOR)
            barred = barred if repeat else barred.index_fill(0, best, -torch.inf)

    def _lookahead(self) -> Lookahead:
        process = self.process()
        return Lookahead(process, self.trials, self._pending(process), self.X_reference)
