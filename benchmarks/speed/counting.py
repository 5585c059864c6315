"""Counts of what costs time on a GPU, and of memory, taken on any device."""

import weakref

import torch
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves

_WAITS = ("_local_scalar_dense", "nonzero", "equal", "masked_select", "unique", "check_errors")
_WAITS += ("allclose", "isin", "eigh", "cholesky_solve")
_FREE = ("empty", "detach", "_unsafe_view", "lift_fresh", "alias", "_local_scalar_dense")


class Counts(TorchDispatchMode):
    """Once entered: the kernels launched, the waits of the host, and the peak of new bytes."""

    launches = waits = held = peak = 0

    def __torch_dispatch__(self, operation, types, arguments=(), keywords=None):
        name = operation.overloadpacket.__name__
        masked = "index" in name and isinstance(arguments[1], list | tuple)
        masked = masked and any(i is not None and i.dtype == torch.bool for i in arguments[1])
        self.waits += masked or any(part in name for part in _WAITS)
        result = operation(*arguments, **keywords or {})
        if not operation.is_view and not any(part in name for part in _FREE):
            self.launches += 1
        if not operation.is_view and not operation._schema.is_mutable and name != "_unsafe_view":  # noqa: SLF001
            for storage in (t.untyped_storage() for t in tree_leaves(result) if torch.is_tensor(t)):
                self._hold(storage.nbytes())
                weakref.finalize(storage, self._hold, -storage.nbytes())
        return result

    def _hold(self, size):
        self.held += size
        self.peak = max(self.peak, self.held)
