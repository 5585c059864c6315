"""Ax's failed and abandoned trials, on their way to the engine's feasibility model."""

from collections.abc import Iterable
from dataclasses import dataclass
from functools import partial
from typing import Any

import torch
from ax.core.arm import Arm
from ax.core.experiment import Experiment
from ax.core.observation import ObservationFeatures
from ax.core.trial_status import TrialStatus
from ax.exceptions.core import SearchSpaceExhausted
from ax.generation_strategy.generator_spec import GeneratorSpec
from ax.storage.json_store.encoders import generator_spec_to_dict
from ax.storage.json_store.registry import CORE_DECODER_REGISTRY, CORE_ENCODER_REGISTRY
from ax.utils.common.constants import Keys
from torch import Tensor

from torchkb.acquisition.search.choices import Choices
from torchkb.acquisition.search.region import Predicate
from torchkb.engine.feasibility import Feasibility
from torchkb.integrations.ax.goal import check_goal
from torchkb.models.prior.effects.rows import RowEffect
from torchkb.models.prior.specification import Specification

OPTION = "torchkb_errors"
_SAME = 1e-3  # in the unit cube: an arm so near an abandoned one is that one again
_DRAWS = 256  # of an opening point, in search of one that is not abandoned


@dataclass(frozen=True)
class Errors:
    """`n x d` points in the columns of Ax's model. `errors` has the `abandoned` too."""

    results: Tensor
    errors: Tensor
    abandoned: Tensor
    bounds: Tensor
    specification: Specification

    @classmethod
    def of(cls, adapter: Any, experiment: Experiment) -> "Errors | None":
        """None if no trial has failed or been abandoned."""
        abandoned = points(adapter, _arms(experiment, TrialStatus.ABANDONED))
        errors = torch.cat([points(adapter, _arms(experiment, TrialStatus.FAILED)), abandoned])
        if not len(errors):
            return None
        bounds = errors.new_tensor(adapter.generator.search_space_digest.bounds).T
        surrogate = adapter.generator.surrogate
        return cls(surrogate.Xs[0], errors, abandoned, bounds, surrogate.model.specification)

    def rule(self, pool: Tensor, for_answers: bool = False) -> Predicate:
        """What may be chosen, where `n x d` points stand for all that Ax allows.

        It leaves some of them, unless all are abandoned.
        """
        results, errors, abandoned = map(self._unit, (self.results, self.errors, self.abandoned))
        if not (left := _far(abandoned, self._unit(pool))).any():
            raise SearchSpaceExhausted("Every setting that may be chosen has been abandoned.")
        discrete = self.specification.effect(RowEffect) is not None
        feasibility = Feasibility(self.specification.inputs, discrete, results, errors)
        make = feasibility.for_answers if for_answers else feasibility.for_trials
        inside = make(Choices(self._unit(pool[left])), pool.new_zeros(1, 0))

        def allows(X: Tensor) -> Tensor:
            kept = _far(abandoned, unit := self._unit(X))
            return kept if inside is None else kept & inside(unit)

        return allows

    def _unit(self, X: Tensor) -> Tensor:
        lower, upper = self.bounds
        return (X - lower) / (upper - lower).where(upper > lower, 1)


class ErrorAwareSpec(GeneratorSpec):
    """Ax shows an acquisition function no trial that lacks data. The name is in saved clients."""

    def gen(self, **options: Any) -> Any:
        adapter, experiment = self.fitted_adapter, options["experiment"]
        check_goal(experiment.optimization_config)  # It may have changed since `configure`.
        if hasattr(adapter.generator, "surrogate"):
            given = {OPTION: Errors.of(adapter, experiment)}
            return super().gen(**options, model_gen_options={Keys.AX_ACQUISITION_KWARGS: given})
        abandoned = {arm.signature for arm in _arms(experiment, TrialStatus.ABANDONED)}
        for _ in range(_DRAWS):
            run = super().gen(**options)
            if not any(arm.signature in abandoned for arm in run.arms):
                return run
        raise SearchSpaceExhausted("Every setting that may be chosen has been abandoned.")


def points(adapter: Any, arms: Iterable[Arm]) -> Tensor:
    """`n x d`, in the columns of the adapter's model."""
    features = [ObservationFeatures.from_arm(arm) for arm in arms]
    for transform in adapter.transforms.values():
        features = transform.transform_observation_features(features)
    rows = [[point.parameters[name] for name in adapter.parameters] for point in features]
    return adapter.generator.surrogate.Xs[0].new_tensor(rows).view(-1, len(adapter.parameters))


def _arms(experiment: Experiment, status: TrialStatus) -> list[Arm]:
    arms = (arm for trial in experiment.trials_by_status[status] for arm in trial.arms)
    return [arm for arm in arms if experiment.search_space.check_membership(arm.parameters)]


def _far(others: Tensor, X: Tensor) -> Tensor:
    return (torch.cdist(X, others, torch.inf) > _SAME).all(-1)


CORE_ENCODER_REGISTRY[ErrorAwareSpec] = generator_spec_to_dict
# Given the class itself, Ax would not decode its fields.
CORE_DECODER_REGISTRY[ErrorAwareSpec.__name__] = partial(ErrorAwareSpec)
