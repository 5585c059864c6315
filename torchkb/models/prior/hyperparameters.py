"""The modules that define the prior."""

from collections.abc import Callable

import torch
from botorch.models.transforms.input import InputTransform
from gpytorch import Module
from gpytorch.kernels import Kernel
from gpytorch.means import Mean
from gpytorch.priors import Prior as GPyTorchPrior
from torch import Tensor

from torchkb.models.data.observations import Observations
from torchkb.models.prior.copies import clone, frozen, plain_clone
from torchkb.models.prior.effects_kernel import EffectsKernel
from torchkb.models.prior.specification import Specification
from torchkb.models.prior.terms import Part, Prior
from torchkb.models.prior.user_kernel import KernelTerm


class Hyperparameters(Module):
    """The declared `effects`, and any kernel, mean and input transform of the user's."""

    #: If set, it gives the latent's variance for `predict`'s intervals in place of the posterior's.
    interval_variance: Callable[..., Tensor] | None = None

    def __init__(
        self,
        effects: EffectsKernel,
        covar_module: Kernel | None,
        mean_module: Mean | None,
        input_transform: InputTransform | None,
    ) -> None:
        super().__init__()
        self.covar_module, self.mean_module = covar_module, mean_module
        self.input_transform, self.effects = input_transform, effects
        self.initial = {name: p.detach().clone() for name, p in self.named_parameters()}
        self.eval()

    def train(self, mode: bool = True) -> "Hyperparameters":
        """Stay in eval mode, so that no result depends on the mode."""
        return super().train(False)

    @property
    def specification(self) -> Specification:
        return self.effects.specification

    @property
    def kernel(self) -> Kernel:
        """The smooth part of the covariance, for GPyTorch."""
        return self.effects if self.covar_module is None else self.covar_module

    @property
    def is_as_declared(self) -> bool:
        """Whether the specification alone makes the prior."""
        return self.covar_module is None and self.mean_module is None

    def learnable(self) -> "Hyperparameters":
        """The hyperparameters that a fit should learn. They replace these in the model."""
        return self

    def copy(self) -> "Hyperparameters":
        """An independent copy. It has a fast path, since a search makes one at every round."""
        users = self.covar_module, self.mean_module, self.input_transform
        return plain_clone(self) if all(part is None for part in users) else clone(self)

    def prior(self, rows: Observations, live: bool = False) -> Prior:
        """The prior of these rows as it is now; if `live`, differentiable in the parameters."""
        with torch.set_grad_enabled(live):
            parts = self._declared_parts(rows)
        if self.covar_module is not None:
            parts.append(KernelTerm(self.covar_module, live))
        if self.mean_module is None:
            return Prior(parts)
        mean = self.mean_module if live else frozen(self.mean_module)
        return Prior(parts, lambda points: mean(points.X))

    def transforms(self, live: bool = False) -> tuple[Callable[[Tensor], Tensor], ...]:
        """The maps to the prior's float64 inputs: for the data, and for points to be read."""
        if self.input_transform is None:
            return Tensor.double, Tensor.double
        transform = self.input_transform if live else frozen(self.input_transform)
        return lambda X: transform.preprocess_transform(X.double()), lambda X: transform(X.double())

    def signature(self) -> Tensor:
        """Every number that shapes the prior, to notice a change made from outside."""
        tensors = [
            *self.parameters(),
            self.effects.included,
            self.effects.domes,
            self.effects.window,
        ]
        tensors += () if self.input_transform is None else self.input_transform.buffers()
        return torch.cat([tensor.detach().flatten().double() for tensor in tensors])

    def log_hyperprior(self, batch: torch.Size) -> Tensor:
        """The log hyperprior, summed over all but the leading `batch` dimensions."""
        terms = [prior.log_prob(closure(m)) for _, m, prior, closure, _ in self.named_priors()]
        declared = self.effects.log_hyperprior().sum(-1)
        return sum(
            (t.reshape(*batch, -1).sum(-1) for t in terms), declared if batch else declared.sum()
        )

    def _declared_parts(self, rows: Observations) -> list[Part]:
        return self.effects.parts(rows)

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Hyperparameters":
        super()._apply(fn, recurse)
        for part in self.modules():
            # A prior such as the log-normal keeps a copy of its buffers, which `to` leaves behind.
            if isinstance(part, GPyTorchPrior) and hasattr(part, "base_dist"):
                for name, buffer in part.named_buffers(recurse=False):
                    setattr(part, name, buffer)
        return self
