"""What BoTorch's recipes assume of a regression model, met or refused for a classifier."""

from collections.abc import Callable
from functools import wraps
from typing import Any, ParamSpec

import torch
from botorch.exceptions import UnsupportedError
from torch import Tensor

P = ParamSpec("P")

_INSTEAD = {
    "train_Yvar": "a trial's noise follows from its rate. Leave it out; for counts, pass trials",
    "outcome_transform": "outcomes stay 0s and 1s, or counts. Leave it out",
    "likelihood": "it has its own. Leave it out, and see link and outcome",
}


def without_regression_options(constructor: Callable[P, None]) -> Callable[P, None]:
    """The constructor, which refuses a `SingleTaskGP`'s further arguments unless they are None."""

    @wraps(constructor)
    def checked(*args: P.args, **kwargs: P.kwargs) -> None:
        for name, reason in _INSTEAD.items():
            if kwargs.pop(name, None) is not None:
                raise UnsupportedError(f"A BernoulliGP takes no {name}: {reason}.")
        constructor(*args, **kwargs)

    return checked


class GroupedSamples(Tensor):
    """Samples under a one-to-many input transform, which has several rows for each point.

    Where a posterior is not Gaussian, qLogNEI splits its samples by the numbers of points and not
    of rows (botorch 0.18). So `split` takes either. Every other result is a plain tensor, except
    that of `cat`, by which a list of models joins its outputs.
    """

    @classmethod
    def __torch_function__(
        cls, func: Callable, types: Any, args: tuple = (), kwargs: dict | None = None
    ) -> Any:
        with torch._C.DisableTorchFunctionSubclass():  # noqa: SLF001
            result = func(*args, **(kwargs or {}))
        return result.as_subclass(cls) if func is torch.cat else result

    def split(self, split_size: Any, dim: int = 0) -> tuple[Tensor, ...]:
        if isinstance(split_size, list) and sum(split_size):
            split_size = [size * (self.shape[dim] // sum(split_size)) for size in split_size]
        return super().split(split_size, dim)
