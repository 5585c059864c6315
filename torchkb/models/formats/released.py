"""All that is needed to load the `state_dict`s of releases 0.1 (format 1) and 0.2 (format 2).

Their default prior is no special case of today's, so it is kept here as a kernel with nothing to
learn. It serves until the next fit.
"""

from dataclasses import replace
from typing import Any

import torch
from torch import Tensor

from torchkb.models.data.layout import Number, layout_of
from torchkb.models.data.observations import Observations
from torchkb.models.prior.effects.main_effects import main_effects
from torchkb.models.prior.effects.matern import TaperedMatern
from torchkb.models.prior.effects.pairs import Products
from torchkb.models.prior.effects_kernel import EffectsKernel, TermsKernel
from torchkb.models.prior.hyperparameters import Hyperparameters
from torchkb.models.prior.specification import Specification
from torchkb.models.prior.terms import Basis, Nugget, Part, Term

_LEVEL_GAP, _CURVATURE = 0.35, 0.7
_SCALE_SPREAD = 1.4


class ReleasedKernel(TermsKernel):
    """Today's terms with given coefficients, each a buffer: `batch x 1 x d`, or `x 1`.

    Every column is a number. One that held a level has the centre 0, and no parabola or waves.
    """

    def __init__(self, coefficients: dict[str, Tensor]) -> None:
        with torch.device(coefficients["centre"].device):
            super().__init__()
        for name, values in coefficients.items():
            self.register_buffer(name, values.clone())

    def steady_terms(self) -> list[Term]:
        c: dict[str, Any] = {name: values.double() for name, values in self.named_buffers()}
        inputs = tuple(Number(centre=centre) for centre in c["centre"].tolist())
        layout = layout_of(inputs, c["centre"].device)
        return [
            Basis(lambda points: torch.ones_like(points.X[..., :1]), c["constant"]),
            main_effects(layout, c["dome"], c["slopes"], c["curvatures"], c["waves"]),
            Products(layout, c["pairs"]),
            TaperedMatern(layout, c["stretch"], c["matern"].sqrt(), c["taper"]),
        ]


class ReleasedPrior(Hyperparameters):
    """The `declared` prior, with a `released` kernel in place of its terms until the next fit."""

    def __init__(self, declared: Hyperparameters, released: ReleasedKernel) -> None:
        super().__init__(declared.effects, None, declared.mean_module, declared.input_transform)
        self.released, self.initial = released, declared.initial

    @property
    def specification(self) -> Specification:
        """Without what those releases lacked."""
        declared = self.effects.specification
        likelihood = replace(declared.likelihood, saturates=False)  # type: ignore[type-var]
        return replace(declared, likelihood=likelihood, scale_spread=0.0)

    @property
    def kernel(self) -> ReleasedKernel:
        return self.released

    @property
    def is_as_declared(self) -> bool:
        return False

    def interval_variance(self, process: Any, X: Tensor, m: Tensor, v: Tensor) -> Tensor:
        """Release 0.2 allowed for the prior's scale in intervals alone. `m` and `v` are at `X`."""
        shift = process.q.root @ (process.q.root.mT @ process.q.mean.unsqueeze(-1))
        shift = torch.linalg.solve_triangular(process.root.mT, shift, upper=True)
        weights = process.weights + self.released.get_buffer("scale_spread") * shift
        return v + (replace(process, weights=weights).marginals(X)[0] - m).square()

    def learnable(self) -> Hyperparameters:
        declared = Hyperparameters(self.effects, None, self.mean_module, self.input_transform)
        declared.initial = self.initial
        return declared

    def signature(self) -> Tensor:
        coefficients = (values.flatten().double() for values in self.released.buffers())
        return torch.cat([super().signature(), *coefficients])

    def _declared_parts(self, rows: Observations) -> list[Part]:
        nuggets = (part for part in self.effects.parts(rows) if isinstance(part, Nugget))
        return [*self.released.steady_terms(), *nuggets]


def prior_for(prior: Hyperparameters, state: dict[str, Tensor], prefix: str) -> Hyperparameters:
    """The prior that takes the entries under `prefix`, once they are rewritten as format 3."""
    _migrate(state, prefix, prior.effects, is_default=prior.covar_module is None)
    start, device = f"{prefix}released.", prior.effects.raw.device
    found = {k.removeprefix(start): v.to(device) for k, v in state.items() if k.startswith(start)}
    return ReleasedPrior(prior, ReleasedKernel(found)) if found else prior.learnable()


def _migrate(
    state: dict[str, Tensor], prefix: str, effects: EffectsKernel, is_default: bool
) -> None:
    """Rewrite the hyperparameters that stand under `prefix`, if they are of format 1 or 2."""
    if f"{prefix}effects.raw" in state:
        return
    today = {name: value.clone() for name, value in effects.state_dict().items()}
    today["raw"].zero_()
    today["window"].copy_(effects.layout_on(effects.raw.device).whole)
    today["included"].copy_(effects.log_odds_against == 0)
    if "rows" in effects.specification.hyperpriors and (
        old := _take(state, f"{prefix}point_effect.")
    ):
        variance = old["raw_variance"].exp() if "raw_variance" in old else _moments(old, "")[0]
        place = effects.place("rows")
        log_size = variance.to(effects.raw).log() / 2
        today["raw"][..., place] = (log_size - effects.log_mode[place]) / effects.spread[place]
    if is_default and (old := _take(state, f"{prefix}covar_module.")):
        coefficients = _format_2(old) if "sizes.centre" in old else _format_1(old)
        state.update({f"{prefix}released.{name}": value for name, value in coefficients.items()})
    elif is_default:
        return  # It has no hyperparameters at all, which is for `load_state_dict` to report.
    state.update({f"{prefix}effects.{name}": value for name, value in today.items()})


def _take(state: dict[str, Tensor], prefix: str) -> dict[str, Tensor]:
    return {key.removeprefix(prefix): state.pop(key) for key in [*state] if key.startswith(prefix)}


def _format_1(old: dict[str, Tensor]) -> dict[str, Tensor]:
    """A constant plus a Matérn."""
    stretch = (-old["kernels.1.base_kernel.raw_lengthscale"]).exp()
    absent = dict.fromkeys(["dome", "slopes", "curvatures", "waves", "pairs"], 0 * stretch)
    return absent | {
        "centre": stretch.new_zeros(stretch.shape[-1]),
        "constant": old["kernels.0.raw_constant"].exp().unsqueeze(-1),
        "matern": old["kernels.1.raw_outputscale"].exp()[..., None, None],
        "stretch": stretch,
        "taper": 0 * stretch,
        "scale_spread": stretch.new_zeros(()),
    }


def _format_2(old: dict[str, Tensor]) -> dict[str, Tensor]:
    """Today's four terms, with their covariance averaged over the hyperparameters' posterior."""
    means, squares = (moment.unsqueeze(-2) for moment in _moments(old, "sizes."))
    matern, amplitude, _, _, _, constant = means[..., :6].split(1, -1)
    _, amplitude_2, pairs_2, slope_2, length_2, _ = squares[..., :6].split(1, -1)
    count, is_number, domes = (old[name].double() for name in ("inputs", "ordered", "domes"))
    total = squares[..., 6:].mean(-1, keepdim=True) * count
    share, share_2 = means[..., 6:] * total.rsqrt(), squares[..., 6:] / total
    size, size_2 = amplitude * share * is_number, amplitude_2 * share_2 * is_number
    own = old["irregularity"].double().square() * size_2
    weights = share_2 * (is_number + (1 - is_number) * _LEVEL_GAP**2)
    was_format_1 = (old["sizes.log_width"] <= -30).all()
    return {
        "centre": old["centre"],
        "constant": constant,
        "dome": domes * size,
        "slopes": amplitude_2 * slope_2 * weights,
        "curvatures": _CURVATURE**2 * own + domes.square() * (size_2 - size.square()).relu(),
        "waves": own,
        "pairs": 2 * amplitude * pairs_2.sqrt() * weights,
        "matern": matern,
        "stretch": (weights / length_2).sqrt(),
        "taper": (old["focus"].double() / count * domes.abs() * is_number).unsqueeze(0),
        "scale_spread": _SCALE_SPREAD * (~was_format_1).double(),
    }


def _moments(old: dict[str, Tensor], prefix: str) -> tuple[Tensor, Tensor]:
    """Means and mean squares over two points, one width to either side of each centre."""
    spread = old[f"{prefix}spread"]
    centre = (old[f"{prefix}log_median"] + spread * old[f"{prefix}centre"]).double()
    width = (spread * old[f"{prefix}log_width"].exp()).double()
    return centre.exp() * width.cosh(), (2 * centre).exp() * (2 * width).cosh()
