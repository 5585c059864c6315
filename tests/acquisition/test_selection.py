import pytest
import torch
from botorch.acquisition import qLogExpectedImprovement
from hypothesis import given
from hypothesis import strategies as st
from torch.testing import assert_close

from tests.helpers import arms, double, hill_model, line, points, results
from torchkb import KLUCB, BernoulliGP, qKLUCB, select
from torchkb.acquisition.search.choices import survivors


@given(
    st.integers(0, 999),
    st.sampled_from([0, 5, 200]),
    st.sampled_from([1, 1000]),
    st.fixed_dictionaries(
        {"link": st.sampled_from(["logit", "probit"]), "point_effect": st.booleans()}
    ),
    st.fixed_dictionaries({"level": st.sampled_from([None, 0, 4]), "maximize": st.booleans()}),
    st.sampled_from([0, 3]),
)
def test_the_choice_among_many_is_the_argmax(seed, n, trials, options, settings, pending):
    X, Y, N = results(n, 3, trials, seed)
    acq = KLUCB(BernoulliGP(X, Y, N, **options), X_pending=points(pending, 3), **settings)
    choices = torch.cat([points(20_000, 3, seed=seed + 2), X])
    x, value = select(acq, choices=choices)
    assert_close(value[0], acq(choices.unsqueeze(1)).max(), atol=1e-12, rtol=0)
    assert_close(value, acq(x))


@pytest.mark.parametrize("link", ["logit", "probit"])
@pytest.mark.parametrize(
    "settings", [{}, {"maximize": False}, {"level": 5.0}, {"X_pending": points(9, 3), "trials": 50}]
)
def test_the_ceiling_is_above_the_score_and_rules_out_most(link, settings):
    X, Y, N = results(200, 3, 50)
    acq = KLUCB(
        BernoulliGP(X, Y if "maximize" not in settings else N - Y, N, link=link), **settings
    )
    wide = 3 * points(5000, 1, 3, seed=2) - 1
    assert (acq.ceiling()(wide) >= acq.scorer()(wide)).all()
    choices = points(20_000, 3, seed=3)
    assert len(survivors(acq.scorer(), acq.ceiling(), choices, 4096)) < len(choices) / 2


def test_a_box_search_beats_a_fine_grid_and_keeps_its_bounds():
    acq, bounds = KLUCB(BernoulliGP(*results(40))), double([[0.1, 0.3], [0.6, 0.9]])
    x, value = select(acq, bounds=bounds, seed=0)
    assert value >= select(acq, choices=torch.lerp(*bounds, points(20_000, 2)))[1] - 1e-6
    assert torch.equal(x, x.clamp(*bounds))
    assert torch.equal(x, select(acq, bounds=bounds, seed=0)[0])
    assert select(acq, bounds=[[0.2, 0], [0.2, 1]])[0][0, 0] == 0.2


def test_a_batch_repeats_a_clear_leader_and_spreads_over_equals():
    model, X = arms([90, 10, 10], 100)
    assert select(qKLUCB(model), q=4, choices=X)[0].flatten().tolist() == [0] * 4
    model, X = arms([5, 5, 5], 10)
    assert sorted(select(qKLUCB(model, trials=10), q=3, choices=X)[0].flatten()) == [0, 1, 2]


@pytest.mark.parametrize(
    "where", [{"choices": points(200, 2)}, {"bounds": [[0, 0], [1, 1]], "seed": 0}]
)
def test_a_joint_batch_is_no_worse_than_a_sequential_one(where):
    pending = points(2, 2, seed=3)
    acq = qKLUCB(BernoulliGP(*results(8)), X_pending=pending, trials=10)
    (first, values), (joint, more) = (select(acq, 4, **where, sequential=s) for s in (True, False))
    assert_close(acq(first)[0], values.mean())
    assert_close(acq(joint)[0], more.mean())
    assert acq(joint)[0] >= acq(first)[0]
    assert torch.equal(acq.X_pending, pending)


def test_each_member_of_a_batch_chooses_for_itself():
    model = BernoulliGP(line(2), double([[[90], [10]], [[10], [90]]]), 100)
    assert select(qKLUCB(model), q=2, choices=line(2))[0].tolist() == [[[0], [0]], [[1], [1]]]


def test_botorchs_acquisitions_are_taken_too():
    acq = qLogExpectedImprovement(hill_model(), best_f=0.8)
    assert abs(select(acq, q=2, choices=line(41))[0][0] - 0.7) < 0.06


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({}, "either choices or bounds"),
        ({"choices": line(0)}, "at least one"),
        ({"choices": points(4, 2)}, "choices has 2 columns"),
        ({"choices": [[0.1], [float("nan")]]}, "choices must be finite.*row 1"),
        ({"bounds": [[1], [0]]}, "lower <= upper"),
        ({"choices": line(3), "q": 10**6}, "q must be"),
    ],
)
def test_misuse_is_named(arguments, message):
    with pytest.raises(ValueError, match=message):
        select(KLUCB(hill_model()), **arguments)


def test_compiling_changes_neither_the_choice_nor_the_model():
    graphs = []

    def backend(graph, inputs):
        graphs.append(graph)
        return graph.forward

    model, choices = hill_model(2), points(500, 2)
    acq = KLUCB(model)
    acq.compile(backend=backend)
    expected = [
        select(KLUCB(model), choices=choices),
        select(KLUCB(model), bounds=[[0, 0], [1, 1]], seed=0),
    ]
    assert not graphs
    assert_close(
        [select(acq, choices=choices), select(acq, bounds=[[0, 0], [1, 1]], seed=0)], expected
    )
    assert graphs
