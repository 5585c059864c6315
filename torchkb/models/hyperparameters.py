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
from torchkb.models.covariance import Covariance, Prior
from torchkb.models.doubt import Uncertain
from torchkb.models.kernel_function import KernelFunction
from torchkb.models.surface_kernel import SurfaceKernel


class Hyperparameters(Module):
    """Kernel, mean, input transform and variance of the effect per point.

    All but the kernel may be None. With no mean, a `SurfaceKernel` brings its dome.
    """

    def __init__(
        self,
        covar_module: Kernel,
        mean_module: Mean | None,
        input_transform: InputTransform | None,
        point_effect: Uncertain | None,
    ) -> None:
        super().__init__()
        self.covar_module, self.mean_module = covar_module, mean_module
        self.input_transform, self.point_effect = input_transform, point_effect
        self.initial = {name: p.detach().clone() for name, p in self.named_parameters()}
        self.eval()

    def train(self, mode: bool = True) -> "Hyperparameters":
        """Stay in eval mode, so that no result depends on the mode."""
        return super().train(False)

    @property
    def is_default(self) -> bool:
        """Whether the kernel is ours, which is fused and carries doubt."""
        return isinstance(self.covar_module, SurfaceKernel)

    def copy(self) -> "Hyperparameters":
        """An independent copy. A loop makes one at every round."""
        ours = self.is_default and self.mean_module is None and self.input_transform is None
        return plain_clone(self) if ours else clone(self)

    def prior(self, live: bool = False, members_of: torch.Size | None = None) -> Prior:
        """The prior as it is now; if `live`, differentiable in the parameters.

        `members_of` is as in `Uncertain.moments`.
        """
        mean = self.mean_module if live or self.mean_module is None else frozen(self.mean_module)
        with torch.set_grad_enabled(live):
            effect = None if self.point_effect is None else self.point_effect.moments(members_of)[0]
            if self.is_default:
                surface = self.covar_module.surface(members_of)
                return Prior(surface, surface.mean if mean is None else mean, effect)
        covariance: Covariance = KernelFunction(self.covar_module, live=live)
        return Prior(covariance, mean, effect)

    def transforms(self, live: bool = False) -> tuple[Callable[[Tensor], Tensor], ...]:
        """The maps to the kernel's float64 inputs: for the data, and for points to be read."""
        if self.input_transform is None:
            return Tensor.double, Tensor.double
        transform = self.input_transform if live else frozen(self.input_transform)
        return lambda X: transform.preprocess_transform(X.double()), lambda X: transform(X.double())

    def signature(self) -> Tensor:
        """Every number that shapes the prior, to notice a change made from outside."""
        buffers = () if self.input_transform is None else self.input_transform.buffers()
        values = [value.detach().flatten().double() for value in (*self.parameters(), *buffers)]
        return torch.cat(values) if values else torch.empty(0, device="cpu")

    def _apply(self, fn: Callable[[Tensor], Tensor], recurse: bool = True) -> "Hyperparameters":
        super()._apply(fn, recurse)
        for part in self.modules():
            # A prior such as the log-normal keeps a copy of its buffers, which `to` leaves behind.
            if isinstance(part, GPyTorchPrior) and hasattr(part, "base_dist"):
                for name, buffer in part.named_buffers(recurse=False):
                    setattr(part, name, buffer)
        return self

    def log_hyperprior(self, batch: torch.Size) -> Tensor | float:
        """Summed over all but the leading `batch` dimensions. Doubt pays its divergence."""
        terms = [prior.log_prob(closure(m)) for _, m, prior, closure, _ in self.named_priors()]
        terms += [-part.divergence() for part in self.modules() if isinstance(part, Uncertain)]
        return sum(term.reshape(*batch, -1).sum(-1) for term in terms)
