"""The strategies that have a name. Each is one module, which calls its class `STRATEGY`."""

import importlib
import pkgutil
from typing import Any

from torchkb.engine.policy.strategy import Strategy

NAMES = tuple(module.name.replace("_", "-") for module in pkgutil.iter_modules(__path__))


def named(name: str, **settings: Any) -> Strategy:
    """The strategy of that name, with these values of its fields."""
    if name not in NAMES:
        raise ValueError(f"acquisition must be one of {NAMES} or a function, not {name!r}.")
    return importlib.import_module(f"{__name__}.{name.replace('-', '_')}").STRATEGY(**settings)
