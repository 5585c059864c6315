"""What every effect must do. A new file in torchkb/models/effects is found and tested here."""

import pytest
import torch
from torch.testing import assert_close

from tests.helpers import implementations, points
from torchkb import BernoulliGP
from torchkb.models.data.layout import Category, Number
from torchkb.models.data.points import Points
from torchkb.models.fitting.search import _Search
from torchkb.models.likelihoods.binomial import Binomial
from torchkb.models.prior import effects
from torchkb.models.prior.effect import Effect
from torchkb.models.prior.effects.intercept import Intercept
from torchkb.models.prior.specification import Specification
from torchkb.models.prior.terms import Loading, Nugget, Prior

INPUTS = Number(), Category(2), Number(0, 0.3, 0.1, 0.9), Category(3, observed=True)
INPUTS += (Number(direction=1),)
each_effect = pytest.mark.parametrize("kind", implementations(effects, Effect))


def data(seed=0):
    """Twelve results at nine settings, in four batches."""
    numbers, place = points(9, 3, seed=seed), torch.arange(9)
    X = torch.stack([numbers[:, 0], place % 2, numbers[:, 1]], -1)
    X = torch.cat([X, torch.eye(3).double()[place % 3], numbers[:, 2:]], -1)[torch.arange(12) % 9]
    return X, (20 * points(12, seed=seed + 1)).round(), torch.full((12,), 20.0).double()


def model_with(kind, X, successes, trials, inputs=INPUTS):
    specification = Specification(inputs, (Intercept(),), Binomial()).with_effects(kind())
    times = (torch.arange(12) // 3).double().expand(successes.shape)
    where = Points(X, {kind.covariate: times} if kind.covariate else {})
    model = BernoulliGP.declared(specification, where, successes, trials)
    model.model.prior.effects.included.fill_(1)
    return model


@each_effect
def test_it_is_a_value(kind):
    assert kind() == kind()
    assert hash(kind()) == hash(kind())


@each_effect
def test_its_covariance_is_valid_and_its_parts_agree(kind):
    model = model_with(kind, *data())
    rows = model.model.rows
    (part,) = model.model.prior.effects.requires_grad_(False).parts(rows, [kind()])
    if isinstance(part, Nugget):
        variance = torch.zeros_like(rows.tau) + part.setting + part.noise
        assert variance.shape == rows.tau.shape
        assert (variance > 0).all()
        return
    if isinstance(part, Loading):
        whole = Prior(model.model.prior.effects.parts(rows))
        factors = part.factor(rows.points)
        expected = 6.5**2 * torch.outer(factors, factors)
        assert_close(whole.against(rows.points)(rows.points), expected)
        assert_close(whole.variance(rows.points), expected.diagonal())
        assert_close(
            whole.product(rows.points, expected, torch.float64)(rows.points), expected @ expected
        )
        assert_close(whole.random_features(1, 7)(rows.points)[:, 0], 6.5 * factors)
        return
    covariance = part.against(rows.points)(rows.points)
    assert_close(covariance, covariance.T)
    assert torch.linalg.eigvalsh(covariance).min() > -1e-9 < 0 < covariance.trace()
    assert_close(part.variance(rows.points), covariance.diagonal())
    single = part.against(rows.points, torch.float32)(rows.points)
    assert_close(single, covariance.float(), atol=1e-4, rtol=1e-4)
    features = part.random_features(200_000, 7)(rows.points)
    assert_close(features @ features.T, covariance, atol=0.03 * covariance.max(), rtol=0)


@each_effect
@pytest.mark.parametrize("inducing", [12, 6])
def test_the_evidences_gradient_is_its_slope(kind, inducing, monkeypatch):
    monkeypatch.setattr("torchkb.models.fitting.search._SWEEPS", 12)
    latent = model_with(kind, *data()).model
    search = _Search(latent.prior, torch.Size())
    x = search.pack(dict(latent.prior.named_parameters())) - 0.2
    search.use(latent.rows, inducing, x)
    steps = 1e-4 * torch.eye(len(x))
    slopes = [search.evidence_loss(x + h)[0] - search.evidence_loss(x - h)[0] for h in steps]
    assert_close(search.evidence_loss(x)[1], torch.stack(slopes) / 2e-4, atol=1e-3, rtol=1e-3)


@each_effect
def test_a_batch_is_its_members(kind):
    members = data(0), data(5)
    batch = model_with(kind, *map(torch.stack, zip(*members, strict=True)))
    test = data(9)[0]
    for found, member in zip(torch.stack(batch.predict(test), 1), members, strict=True):
        expected = torch.stack(model_with(kind, *member).predict(test))
        assert_close(found[:3], expected[:3], atol=1e-3, rtol=1e-3)
        assert_close(found[3], expected[3], atol=0, rtol=5e-3)


@each_effect
def test_the_order_of_inputs_and_of_levels_does_not_matter(kind):
    def reversed_(X):
        return torch.cat([X[:, 2:].flip(-1), 1 - X[:, 1:2], X[:, :1]], -1)

    (X, *counts), test = data(), data(9)[0]
    ours = model_with(kind, X, *counts).fit().predict(test)
    theirs = model_with(kind, reversed_(X), *counts, INPUTS[::-1]).fit().predict(reversed_(test))
    assert_close(ours[:3], theirs[:3], atol=1e-5, rtol=0)
