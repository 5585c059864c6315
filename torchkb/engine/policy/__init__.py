"""From a tracker's results and posterior to the next settings."""

from torchkb.engine.policy.part import Part, Request
from torchkb.engine.policy.policy import Policy
from torchkb.engine.policy.strategy import Maximizing, Strategy

__all__ = ["Maximizing", "Part", "Policy", "Request", "Strategy"]
