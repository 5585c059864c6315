"""Copies of GPyTorch modules, which a loop makes at every round."""

from copy import deepcopy
from typing import Any, TypeVar

from torch.nn import Module, Parameter

M = TypeVar("M", bound=Module)


def clone(module: M) -> M:
    """`deepcopy`, spared its slow path for each tensor and for each empty table of hooks."""
    done: dict[int, Any] = {}
    for part in module.modules():
        done |= {id(v): type(v)() for v in vars(part).values() if isinstance(v, dict) and not v}
    done |= {id(t): t.detach().clone() for t in module.buffers()}
    done |= {id(p): Parameter(p.detach().clone(), p.requires_grad) for p in module.parameters()}
    return deepcopy(module, done)


def plain_clone(module: M) -> M:
    """A far quicker `clone`, for a tree whose only changing state is its parameters and buffers."""
    twin = object.__new__(type(module))
    state: Any = {k: v.copy() if isinstance(v, dict | set) else v for k, v in vars(module).items()}
    for name, buffer in module.named_buffers(recurse=False):
        state["_buffers"][name] = buffer.clone()
    for name, parameter in module.named_parameters(recurse=False):
        state["_parameters"][name] = Parameter(parameter.detach().clone(), parameter.requires_grad)
    state["_modules"].update({name: plain_clone(child) for name, child in module.named_children()})
    vars(twin).update(state)
    return twin


def frozen(module: M) -> M:
    """A float64 copy that later changes to `module` do not reach, and that takes no gradients."""
    return clone(module).requires_grad_(False).double()
