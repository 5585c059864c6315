"""A policy is parts around a strategy."""

from dataclasses import dataclass

import pytest
import torch

from torchkb import Duel, Real
from torchkb.domains import Space
from torchkb.engine import Engine, Result, Settings
from torchkb.engine.policy import Part, strategies
from torchkb.engine.policy.duels import TwoSides
from torchkb.engine.policy.start import RepeatStart
from torchkb.engine.policy.trust_region import TrustRegion

SPACE = Space(dict.fromkeys("ab", Real(0, 1)))
START = SPACE.check({"a": 0.25, "b": 0.5})


@dataclass(frozen=True)
class Mirrored(Part):
    """Half of a batch is the mirror image of the other half."""

    def propose(self, rest, tracker, region, request):
        half = rest(tracker, region, request._replace(q=request.q // 2))
        return torch.cat([half, 1 - half])


def engine_with(revise_parts, **options):
    settings = Settings(revise_parts=revise_parts)
    return Engine.new(SPACE, strategies.named("klucb"), settings=settings, **options)


def test_a_new_part_stands_around_the_others():
    first, _, mirror, _ = engine_with(lambda parts: (Mirrored(), *parts), start=START).propose(
        4, 1, [], 0
    )
    assert first.params == START.params
    assert mirror.params == {"a": 0.75, "b": 0.5}


@pytest.mark.parametrize("repeats", [True, False])
def test_a_part_can_be_left_out_by_itself(repeats):
    engine = engine_with(
        lambda parts: tuple(p for p in parts if repeats or not isinstance(p, RepeatStart)),
        start=START,
    )
    settings = engine.propose(6, 5, [], 0)
    engine = engine.observe([Result(one, 2, 5, 1, 0) for one in settings]).advance()
    assert (engine.propose(2, 5, [], 6)[0].params == START.params) == repeats


def test_duels_keep_the_region_and_choose_both_sides():
    assert engine_with(tuple, outcome=Duel()).policy.parts == (TrustRegion(), TwoSides())
