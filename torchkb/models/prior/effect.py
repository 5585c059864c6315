"""The interface of an effect: one addend of the latent, declared apart from its hyperparameters."""

from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from typing import ClassVar

from torch import Tensor

from torchkb.models.data.layout import Input, Layout
from torchkb.models.data.observations import Observations
from torchkb.models.likelihoods.likelihood import Likelihood
from torchkb.models.prior.hyperpriors import Hyperprior
from torchkb.models.prior.terms import Part
from torchkb.numerics.caching import cached_property


@dataclass(frozen=True)
class Given:
    """What an effect is built from. `given[name]` is a hyperparameter, `batch x 1 x count`."""

    values: Mapping[str, Tensor]
    layout: Layout
    likelihood: Likelihood
    observations: Observations

    def __getitem__(self, name: str) -> Tensor:
        return self.values[name]

    @cached_property
    def shares(self) -> Tensor:
        """`batch x 1 x d`: the squared relevance of each column's input, as a share of them all."""
        squares = self["relevance"].square()
        shares = squares / (squares.mean(-1, keepdim=True) * self.layout.count)
        return shares[..., self.layout.owners]

    @cached_property
    def weights(self) -> Tensor:
        """`batch x 1 x d`: the weight of each column in an interaction."""
        return self.shares * self.layout.lengths


class Effect(ABC):
    """A frozen dataclass, whose fields are its hyperpriors and constants."""

    #: The covariate that it reads beside the setting, if any.
    covariate: ClassVar[str | None] = None

    @abstractmethod
    def hyperpriors(self, inputs: tuple[Input, ...]) -> dict[str, Hyperprior]:
        """Its hyperpriors, by name. Effects that give the same name share that hyperparameter."""

    @abstractmethod
    def build(self, given: Given) -> Part:
        """Its part of the prior."""

    def could_show(self, rows: Observations, likelihood: Likelihood) -> bool:
        """Whether these rows could reveal the effect. If not, a fit skips an optional one."""
        return True

    def in_a_prediction(self, observed: Tensor) -> Tensor:
        """The value (`batch x 1`) of its covariate in a prediction, from the `batch x n` seen."""
        raise NotImplementedError
