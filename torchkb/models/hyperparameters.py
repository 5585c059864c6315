"""The modules that define the prior."""

from collections.abc import Callable

import torch
from botorch.models.transforms.input import InputTransform
from gpytorch import Module
from gpytorch.kernels import Kernel
from gpytorch.means import Mean
from gpytorch.priors import Prior as GPyTorchPrior
from torch import Tensor

from torchkb.models.copies import clone, frozen, plain_clone
from torchkb.models.effects_kernel import EffectsKernel
from torchkb.models.kernel_term import KernelTerm
from torchkb.models.legacy import ReleasedKernel, released_specification
from torchkb.models.observations import Observations
from torchkb.models.prior import Nugget, Prior
from torchkb.models.specification import Specification


class Hyperparameters(Module):
    """The declared `effects`, and a user's own kernel, mean and input transform, which may be None.

    Attributes:
        released: After an earlier release's `state_dict` is loaded and until the next fit, its
            kernel, which stands in for the declared terms.
    """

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
        self.released: ReleasedKernel | None = None
        self.initial = {name: p.detach().clone() for name, p in self.named_parameters()}
        self.eval()

    def train(self, mode: bool = True) -> "Hyperparameters":
        """Stay in eval mode, so that no result depends on the mode."""
        return super().train(False)

    @property
    def specification(self) -> Specification:
        declared = self.effects.specification
        return declared if self.released is None else released_specification(declared)

    def copy(self) -> "Hyperparameters":
        """An independent copy. A loop makes one at every round."""
        users = self.covar_module, self.mean_module, self.input_transform
        return plain_clone(self) if all(part is None for part in users) else clone(self)

    def prior(self, rows: Observations, live: bool = False) -> Prior:
        """The prior of these rows as it is now; if `live`, differentiable in the parameters."""
        with torch.set_grad_enabled(live):
            parts = self.effects.parts(rows)
            if self.released is not None:
                parts = [
                    *self.released.steady_terms(),
                    *(p for p in parts if isinstance(p, Nugget)),
                ]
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
        for module in (self.input_transform, self.released):
            tensors += () if module is None else module.buffers()
        return torch.cat([tensor.detach().flatten().double() for tensor in tensors])

    def log_hyperprior(self, batch: torch.Size) -> Tensor:
        """Summed over all but the leading `batch` dimensions."""
        terms = [prior.log_prob(closure(m)) for _, m, prior, closure, _ in self.named_priors()]
        declared = self.effects.log_hyperprior().sum(-1)
        return sum(
            (t.reshape(*batch, -1).sum(-1) for t in terms), declared if batch else declared.sum()
        )

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Hyperparameters":
        super()._apply(fn, recurse)
        for part in self.modules():
            # A prior such as the log-normal keeps a copy of its buffers, which `to` leaves behind.
            if isinstance(part, GPyTorchPrior) and hasattr(part, "base_dist"):
                for name, buffer in part.named_buffers(recurse=False):
                    setattr(part, name, buffer)
        return self
