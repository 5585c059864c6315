"""The knowledge gradient: the best answer after one more trial."""

from torchkb.acquisition import KnowledgeGradient
from torchkb.acquisition.answer import leader
from torchkb.acquisition.search.region import Region
from torchkb.engine.policy.part import Request
from torchkb.engine.policy.strategy import Maximizing
from torchkb.engine.tracker import Tracker

_ANSWERS = 128  # that it chooses among


class OneStep(Maximizing):
    """Plays the setting whose result is expected to raise the best mean rate most."""

    def acquisition(self, tracker: Tracker, region: Region, request: Request) -> KnowledgeGradient:
        model = tracker.model
        pool = region.cover(
            leader(model.process(), region), model.train_inputs[0], 256, request.random
        )
        m, v = model.process().marginals(pool)
        likely = (m + 2 * v.sqrt()).topk(min(_ANSWERS, len(pool))).indices
        return KnowledgeGradient(model, pool[likely], request.pending)


STRATEGY = OneStep
