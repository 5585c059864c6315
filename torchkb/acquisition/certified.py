"""The certified upper bound as a BoTorch acquisition function."""

from botorch.acquisition import AcquisitionFunction
from botorch.utils.transforms import t_batch_mode_transform
from torch import Tensor

from torchkb.confidence.base import Bounds


class CertifiedUCB(AcquisitionFunction):
    """The highest success rate at x that the data and the norm bound leave plausible.

    With probability 1 − delta it is at least f(x), at every x and after every trial. It needs no
    fitted model, and gives gradients for a search over a box. It scores one point at a time and
    does not look at pending ones: spend a batch as repeated trials of the best point.

    Args:
        bounds: A `ConfidenceSet`, or any of the other bounds of `torchkb.confidence`, of one run.
        maximize: If false, the index is one minus the lower bound.

    Example:
        >>> from torchkb import ConfidenceSet, select
        >>> arms = [[0.0], [0.5], [1.0]]
        >>> confidence = ConfidenceSet(arms, [20, 90, 40], 500, arms=arms)
        >>> select(CertifiedUCB(confidence), choices=arms)[0].tolist()
        [[0.5]]
    """

    def __init__(self, bounds: Bounds, *, maximize: bool = True) -> None:
        if not isinstance(bounds, Bounds):
            raise TypeError(f"CertifiedUCB takes a ConfidenceSet, not a {type(bounds).__name__}.")
        if bounds.batch_shape:
            raise ValueError(
                f"CertifiedUCB takes the bounds of one run, not a batch of {[*bounds.batch_shape]}."
            )
        super().__init__(model=None)  # type: ignore[arg-type]
        self.bounds, self.maximize = bounds, maximize
        # BoTorch and `select` find an acquisition function's device by its buffers.
        self.register_buffer("_like", bounds._rows[:0], persistent=False)  # noqa: SLF001
        self.X_pending = None  # type: ignore[assignment]

    @t_batch_mode_transform(expected_q=1)  # type: ignore[arg-type]
    def forward(self, X: Tensor) -> Tensor:
        """`b x 1 x d` points to b probabilities."""
        return (self.bounds.upper(X) if self.maximize else 1 - self.bounds.lower(X)).squeeze(-1)
