"""The kinds of outcome. Each declares its model, and reads, checks and stores its own results."""

from typing import Any

from torchkb.models.outcomes.duel import Duel
from torchkb.models.outcomes.measured import Measured
from torchkb.models.outcomes.outcome import Outcome
from torchkb.models.outcomes.yes_no import YesNo

__all__ = ["Duel", "Measured", "Outcome", "YesNo", "check_outcome", "stored_outcome"]

_KINDS: dict[str, type[Outcome]] = {outcome.kind: outcome for outcome in (YesNo, Measured, Duel)}


def check_outcome(outcome: Any, fractional: bool | None) -> Outcome:
    """`outcome`, where None is a plain yes or no. It refuses one that cannot be `fractional`."""
    if not isinstance(outcome, Outcome | None):
        raise TypeError(f"outcome must be a Measured, a YesNo or a Duel, not {outcome!r}.")
    if outcome and fractional:
        outcome.check_fractional()
    return outcome or YesNo()


def stored_outcome(kind: str = YesNo.kind, **fields: Any) -> Outcome:
    """From what `Outcome.stored` gave. Formats 1 and 2 stored nothing."""
    return _KINDS[kind](**fields)
