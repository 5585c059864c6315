"""Links from a latent g to a success rate f, and their expectations under g ~ N(m, v)."""

import math
from abc import ABC, abstractmethod
from typing import NamedTuple

import torch
from torch import Tensor
from torch.linalg import vecdot
from torch.nn.functional import logsigmoid
from torch.special import erfc, erfcx, log_ndtr, ndtri

from torchkb.numerics.quadrature import gaussian_rule


class Expected(NamedTuple):
    """Expectations of S log f + (N − S) log(1 − f), of its slope, and of minus its curvature."""

    value: Tensor
    slope: Tensor
    curvature: Tensor


class Link(ABC):
    """An increasing map f into [0, 1]."""

    name: str
    #: The latent variance that spreads f about as a variance of 1 does under the logit link.
    unit_variance: float

    @abstractmethod
    def __call__(self, g: Tensor) -> Tensor:
        """The success rate f(g)."""

    @abstractmethod
    def log_rate(self, g: Tensor) -> Tensor:
        """log f(g)."""

    def log_miss(self, g: Tensor) -> Tensor:
        """log(1 − f(g))."""
        return self.mirrored().log_rate(-g)

    @abstractmethod
    def mirrored(self) -> "Link":
        """The link 1 − f(−g), from the negated latent to the failure rate."""

    @abstractmethod
    def inverse(self, rate: Tensor) -> Tensor:
        """The g at which f(g) = rate."""

    @abstractmethod
    def slope(self, g: Tensor) -> Tensor:
        """f′(g), which is even and does not grow with |g|."""

    @abstractmethod
    def moments(self, m: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        """The logit of E[f], and log E[I] for one trial's Fisher information I."""

    @abstractmethod
    def expected(self, m: Tensor, v: Tensor, successes: Tensor, trials: Tensor) -> Expected:
        """The expected log likelihood of counts, with no binomial coefficient."""

    def mean(self, m: Tensor, v: Tensor) -> Tensor:
        """E[f]."""
        return torch.sigmoid(self.moments(m, v)[0])

    @abstractmethod
    def variance(self, m: Tensor, v: Tensor) -> Tensor:
        """Var[f]."""


class SymmetricLink(Link):
    """A link with f(−g) = 1 − f(g) and a concave logarithm."""

    def mirrored(self) -> "SymmetricLink":
        return self

    @abstractmethod
    def log_slope(self, g: Tensor) -> Tensor:
        """log f′(g)."""

    @abstractmethod
    def bend(self, g: Tensor) -> Tensor:
        """f″(g) / f′(g)."""

    def slope(self, g: Tensor) -> Tensor:
        return self.log_slope(g).exp()

    def variance(self, m: Tensor, v: Tensor) -> Tensor:
        """It is computed on the side of 0, where floating point has digits to spare."""
        g, weights = gaussian_rule(_downward(m) * m, v)
        rate = self(g)
        return vecdot(weights, (rate - vecdot(weights, rate).unsqueeze(-1)).square())


class Logit(SymmetricLink):
    """f(g) = 1 / (1 + e^-g)."""

    name = "logit"
    unit_variance = 1.0

    def __call__(self, g: Tensor) -> Tensor:
        return torch.sigmoid(g)

    def log_rate(self, g: Tensor) -> Tensor:
        return logsigmoid(g)

    def inverse(self, rate: Tensor) -> Tensor:
        return torch.logit(rate)

    def log_slope(self, g: Tensor) -> Tensor:
        return logsigmoid(g) + logsigmoid(-g)

    def bend(self, g: Tensor) -> Tensor:
        return -torch.tanh(g / 2)

    def moments(self, m: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        sign = _downward(m)
        g, weights, log_scale = self._tilted_rule(sign * m, v)
        rate, information = self._rate_and_information(g, weights)
        log_rate = log_scale + rate.log()
        return sign * (log_rate - torch.log1p(-log_rate.exp())), log_scale + information.log()

    def expected(self, m: Tensor, v: Tensor, successes: Tensor, trials: Tensor) -> Expected:
        sign = _downward(m)
        rare = torch.where(m > 0, trials - successes, successes)
        g, weights, log_scale = self._tilted_rule(sign * m, v)
        rate, information = self._rate_and_information(g, weights)
        count = trials * log_scale.exp()
        value = rare * sign * m - count * vecdot(weights, g.exp().log1p())
        return Expected(value, sign * (rare - count * rate), count * information)

    @staticmethod
    def _tilted_rule(m: Tensor, v: Tensor) -> tuple[Tensor, Tensor, Tensor]:
        """A rule for m <= 0 and integrands that fall like e^g, whose mass lies far above m.

        For any k, E[h(g)] = exp(km + k²v / 2) E[h(g′) exp(−k g′)] with g′ ~ N(m + kv, v).
        Returns the nodes, the weights and the log of the factor in front.
        """
        k = torch.where(m + v > 0, -m / v, 1.0).detach()
        g, weights = gaussian_rule(m.addcmul(k, v), v)
        g = g.clamp(-300, 300)  # beyond, the tilted integrand is flat but its factors overflow
        return g, weights * (g * -k.unsqueeze(-1)).exp_(), k * m.addcmul(k, v, value=0.5)

    @staticmethod
    def _rate_and_information(g: Tensor, weights: Tensor) -> tuple[Tensor, Tensor]:
        odds = g.exp()
        failure = (1 + odds).reciprocal()
        weighted = weights * odds * failure
        return weighted.sum(-1), vecdot(weighted, failure)


class Probit(SymmetricLink):
    """f(g) = Φ(g), the standard normal distribution function."""

    name = "probit"
    unit_variance = 1 / 1.7**2

    def __call__(self, g: Tensor) -> Tensor:
        return erfc(-g / math.sqrt(2)) / 2  # torch's ndtr is 0 from −9 down

    def log_rate(self, g: Tensor) -> Tensor:
        return log_ndtr(g)

    def inverse(self, rate: Tensor) -> Tensor:
        return ndtri(rate)

    def log_slope(self, g: Tensor) -> Tensor:
        return -(g.square() + math.log(2 * math.pi)) / 2

    def bend(self, g: Tensor) -> Tensor:
        return -g

    def moments(self, m: Tensor, v: Tensor) -> tuple[Tensor, Tensor]:
        z = m / (1 + v).sqrt()
        # I = φ · φ / (Φ (1 − Φ)). The first φ joins the Gaussian exactly; the rest grows like |g|.
        g, weights = gaussian_rule(m / (1 + v), v / (1 + v))
        rest = vecdot(weights, _hazard(g.abs()) / self(g.abs()))
        log_information = rest.log() - (z.square() + torch.log(2 * math.pi * (1 + v))) / 2
        return log_ndtr(z) - log_ndtr(-z), log_information

    def expected(self, m: Tensor, v: Tensor, successes: Tensor, trials: Tensor) -> Expected:
        sign = _downward(m)
        m, rare = sign * m, torch.where(m > 0, trials - successes, successes)
        ones = self._one_success(*gaussian_rule(m, v))
        # A failure's terms fall like φ(g), so their mass lies near m / (1 + v): tilt it there.
        k = (-m / (1 + v)).detach().unsqueeze(-1)
        g, weights = gaussian_rule(m + k.squeeze(-1) * v, v)
        weights = weights * (k * (m.unsqueeze(-1) - g + k * v.unsqueeze(-1) / 2)).exp()
        zeros, common = self._one_success(-g, weights), trials - rare
        return Expected(
            rare * ones.value + common * zeros.value,
            sign * (rare * ones.slope - common * zeros.slope),
            rare * ones.curvature + common * zeros.curvature,
        )

    @staticmethod
    def _one_success(g: Tensor, weights: Tensor) -> Expected:
        slope = _hazard(-g)
        return Expected(*(vecdot(weights, h) for h in (log_ndtr(g), slope, slope * (slope + g))))


class Identity:
    """f(g) = g. It leaves [0, 1], so it serves bounds and bandits, and no classifier."""

    def __call__(self, g: Tensor) -> Tensor:
        return g

    def inverse(self, rate: Tensor) -> Tensor:
        return rate

    def slope(self, g: Tensor) -> Tensor:
        return torch.ones_like(g)


LINKS: dict[str, SymmetricLink] = {link.name: link for link in (Logit(), Probit())}


def mean_function(name: str) -> Link | Identity:
    """One of `LINKS`, or the identity."""
    if name not in (*LINKS, "identity"):
        raise ValueError(f"link must be one of {', '.join(LINKS)}, identity, got {name!r}")
    return LINKS.get(name, Identity())


def _downward(m: Tensor) -> Tensor:
    """The sign that makes m non-positive. Unlike |m|, it keeps the gradient at 0."""
    return torch.rsub((m > 0).to(m.dtype), 1, alpha=2)


def _hazard(g: Tensor) -> Tensor:
    """φ(g) / (1 − Φ(g))."""
    return math.sqrt(2 / math.pi) / erfcx(g.clamp(min=-37) / math.sqrt(2))  # else it overflows
