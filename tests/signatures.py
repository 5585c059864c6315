"""The parameters of public callables, in the form that tests/fixtures/api_*.json keep."""

import inspect


def parameters(function):
    """For each parameter: its name, its kind, and whether it must be given."""
    found = inspect.signature(function).parameters.values()
    return [[p.name, p.kind.name, p.default is p.empty] for p in found if p.name != "self"]
