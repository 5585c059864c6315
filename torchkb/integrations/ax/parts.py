"""Our model and index as parts of Ax's modular generator. Importing this registers them."""

import math
from itertools import groupby
from typing import Any

import torch
from ax.adapter.transforms.one_hot import OH_PARAM_INFIX
from ax.generators.torch.botorch_modular.acquisition import Acquisition, determine_optimizer
from ax.generators.torch.botorch_modular.surrogate import ModelConfig, submodel_input_constructor
from ax.generators.torch.botorch_modular.utils import fit_botorch_model
from ax.generators.utils import mk_discrete_choices
from ax.storage import botorch_modular_registry as registry
from botorch.acquisition.input_constructors import acqf_input_constructor
from botorch.exceptions import UnsupportedError
from botorch.models.transforms.input import Normalize
from botorch.optim.parameter_constraints import evaluate_feasibility
from botorch.utils.sampling import get_polytope_samples
from torch import Tensor

from torchkb.acquisition import qKLUCB, select
from torchkb.domains.space import MAX_LISTED
from torchkb.integrations.ax.counting import trials_of
from torchkb.integrations.ax.errors import OPTION
from torchkb.models import BernoulliGP
from torchkb.models.data.layout import Category, Input, Number
from torchkb.models.prior.effects_kernel import EffectsKernel
from torchkb.models.prior.specification import Specification, default_specification

_POOL = 256  # points from all over the space, and twice as many near those that were tried


class ReplicatingAcquisition(Acquisition):
    """In a discrete space Ax refuses to try a point twice. The name is in saved clients."""

    def optimize(self, n: int, search_space_digest: Any, **options: Any) -> Any:  # type: ignore[override]
        self.X_observed = self.X_pending = None
        choices = mk_discrete_choices(search_space_digest, options.get("fixed_features"))
        optimizer = determine_optimizer(search_space_digest, self.acqf, choices)
        if optimizer.startswith("optimize_acqf_discrete"):
            given = options.get("optimizer_options") or {}
            options["optimizer_options"] = {"unique": False, **given}
        X, values, weights = super().optimize(n, search_space_digest, **options)
        if errors := self.options.get(OPTION):
            pool = self._pool(torch.cat([errors.results, X]), choices, options)
            if not (allows := errors.rule(pool))(X).all():
                X, values = select(self.acqf, len(X), choices=pool[allows(pool)])
        return X, values, weights

    def _pool(self, known: Tensor, choices: Any, options: dict[str, Any]) -> Tensor:
        """Points that Ax allows, some on the way to `n x d` known ones.

        Its optimisers follow slopes, and the limit on errors has none.
        """
        bounds = known.new_tensor(self.search_space_digest.bounds).T
        rules = {
            key: options.get(key) for key in ("inequality_constraints", "equality_constraints")
        }
        spread = get_polytope_samples(_POOL, bounds, **rules, n_burnin=256, n_thinning=4)
        ends = torch.cat([spread, known[torch.randint(len(known), (_POOL,))]])
        starts = known[torch.randint(len(known), (len(ends),))]
        near = torch.lerp(starts, ends, torch.rand_like(ends[:, :1]).square())
        pool = torch.cat([known, spread, near]).clamp(*bounds)
        for column, levels in choices.items():
            levels = pool.new_tensor(levels)
            pool[:, column] = levels[(pool[:, column, None] - levels).abs().argmin(-1)]
        for column, value in (options.get("fixed_features") or {}).items():
            pool[:, column] = value
        if rounding := options.get("rounding_func"):
            pool = rounding(pool)
        return pool[evaluate_feasibility(pool.unsqueeze(-2), **rules)].unique(dim=0)


@submodel_input_constructor.register(BernoulliGP)
def _model_inputs(
    model_class: type[BernoulliGP],
    model_config: ModelConfig,
    dataset: Any,
    search_space_digest: Any,
    surrogate: Any,
) -> dict[str, Any]:
    bounds = dataset.X.new_tensor(search_space_digest.bounds).T
    scaling = Normalize(bounds.shape[-1], bounds=bounds)
    options, means = dict(model_config.model_options), dataset.Y
    usual = options.pop("trials", None)
    errors = torch.full_like(means, torch.nan) if dataset.Yvar is None else dataset.Yvar.sqrt()
    pairs = torch.cat([means, errors], -1).tolist()
    trials = means.new_tensor([[trials_of(mean, error, usual)] for mean, error in pairs])
    data = {"train_X": dataset.X, "train_Y": (means * trials).round(), "trials": trials}
    specification = _specification(search_space_digest, options.pop("maximize", True))
    options.setdefault("covar_module", EffectsKernel(specification, dataset.X))
    return {**data, "input_transform": scaling, **options}


def _specification(digest: Any, maximize: bool | None) -> Specification:
    """What a `Study` of this search space would declare. Ax's transforms have made it one-hot."""
    inputs: list[Input] = []
    counts = []
    names = [name.split(OH_PARAM_INFIX)[0] for name in digest.feature_names]
    for _, group in groupby(range(len(names)), names.__getitem__):
        first, *rest = columns = [*group]
        count = len(columns) if rest else len(digest.discrete_choices.get(first, ())) or math.inf
        # Ax makes a choice of two one ordinal column.
        inputs.append(Category(int(count)) if rest or count == 2 else Number.seeking(maximize))
        counts.append(count)
    return default_specification(tuple(inputs), finite=math.prod(counts) <= MAX_LISTED)


@fit_botorch_model.register(BernoulliGP)
def _fit(model: BernoulliGP, **ignored: Any) -> None:
    model.fit()


@acqf_input_constructor(qKLUCB)
def _index_inputs(
    model: Any,
    X_pending: Tensor | None = None,
    posterior_transform: Any = None,
    objective: Any = None,
    constraints: Any = None,
    trials: float = 1,
    level: float | None = None,
    scale: float | None = None,
) -> dict[str, Any]:
    if constraints or model.num_outputs != 1 or (objective and posterior_transform is None):
        raise UnsupportedError(
            "Through Ax, qKLUCB takes one success rate and no outcome constraints. "
            "In BoTorch, see its `constraints` argument."
        )
    maximize = posterior_transform is None or bool(torch.all(posterior_transform.weights > 0))
    options = {"trials": trials, "level": level, "scale": scale, "maximize": maximize}
    return {"model": model, "X_pending": X_pending, **options}


registry.register_model(BernoulliGP)
registry.register_acquisition(ReplicatingAcquisition)
registry.register_acquisition_function(qKLUCB)
