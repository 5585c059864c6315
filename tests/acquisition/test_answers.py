"""`recommend` and `Challenger` on tensors, and many problems as one batch."""

import pytest
import torch
from torch.testing import assert_close

from benchmarks.speed.counting import Counts
from tests.helpers import arms, double, hill, hill_model, line, points, rbf, results
from torchkb import KLUCB, BernoulliGP, Challenger, Real, Study, qKLUCB, recommend, select

SQUARE = double([[0, 0], [1, 1]])


def problems(count, n=25):
    """Hills whose peaks differ, as `count x n x 2` points and their successes in 30 trials."""
    X, shifts = points(count, n, 2), 0.4 * points(count, 1, 2, seed=1)
    return X, (30 * hill(X + shifts)).round(), 0.7 - shifts


def test_recommend_is_the_answer_of_a_study():
    X, Y, N = results(20)
    study = Study(dict.fromkeys("ab", Real(0, 1)), seed=0)
    study.tell(X, Y[:, 0], N[:, 0])
    answer = recommend(BernoulliGP(X, Y, N).fit(), bounds=SQUARE)
    assert_close(answer[0], double([*study.best().params.values()]), atol=1e-3, rtol=0)


@pytest.mark.parametrize("where", [{"choices": line(41)}, {"bounds": [[0], [1]]}])
def test_the_direction_is_the_models_unless_it_is_given(where):
    X = line(9)
    failures = 100 - (100 * hill(X)).round()
    model = BernoulliGP(X, failures, 100, maximize=False)
    assert 0.65 < recommend(model, **where) <= 0.75  # The best setting that was tried is 0.75.
    assert recommend(model, **where, maximize=True) < 0.3
    lowest, highest = Challenger(model, **where, seed=0), BernoulliGP(X, 100 - failures, 100)
    assert_close(lowest(X[:, None]), Challenger(highest, **where, seed=0)(X[:, None]))


def test_one_lucky_trial_is_no_answer_but_is_challenged():
    model, X = arms([70, 1, 20], [100, 1, 100], variance=4.0)
    assert recommend(model, choices=X).item() == 0
    assert select(Challenger(model, choices=X), choices=X)[0].item() == 1


def test_a_challengers_batch_counts_its_earlier_points():
    model, X = arms([50, 50, 50, 5], 100)
    batch, values = select(Challenger(model, choices=X, trials=100), 6, choices=X)
    assert set(batch.flatten().tolist()) == {0, 1, 2}
    assert (values.diff() < 1e-9).all()


def test_misuse_is_named():
    with pytest.raises(ValueError, match="no results"):
        recommend(BernoulliGP(line(0), line(0)), bounds=[[0], [1]])
    with pytest.raises(ValueError, match="either choices or bounds"):
        Challenger(hill_model())
    with pytest.raises(ValueError, match=r"batch shape \[4\], but the model has \[3\]"):
        recommend(BernoulliGP(*problems(3)[:2], 30), bounds=SQUARE.expand(4, 2, 2))


STEPS = {
    "index": lambda model, box: select(qKLUCB(model, trials=30), bounds=box, seed=0)[0],
    "challenger": lambda model, box: select(
        Challenger(model, bounds=box, seed=0), bounds=box, seed=0
    )[0],
    "answer": lambda model, box: recommend(model, bounds=box),
}


@pytest.mark.parametrize("name", STEPS)
def test_each_problem_of_a_batch_gets_what_it_would_alone(name):
    (X, Y, _), boxes = problems(3), SQUARE * double([1, 0.8, 0.5]).view(3, 1, 1)
    together = STEPS[name](BernoulliGP(X, Y, 30), boxes)
    alone = [STEPS[name](BernoulliGP(x, y, 30), box) for x, y, box in zip(X, Y, boxes, strict=True)]
    assert_close(together, torch.stack(alone), atol=1e-3, rtol=0)


def test_a_batch_of_loops_finds_each_peak():
    X, Y, peaks = problems(4, n=8)
    model = BernoulliGP(X, Y, 30).fit()
    for seed in range(6):
        X = select(qKLUCB(model, trials=30), 2, bounds=SQUARE, seed=seed)[0]
        model = model.condition_on_observations(X, (30 * hill(X + 0.7 - peaks)).round(), 30)
    assert_close(recommend(model.fit(), bounds=SQUARE), peaks, atol=0.06, rtol=0)


def test_more_problems_take_no_more_operations():
    launches = []
    for count in (16, 32):
        X, Y, _ = problems(1, n=10)
        model = BernoulliGP(X.expand(count, -1, -1), Y, 30, covar_module=rbf(constant=4))
        with Counts() as counts:
            x = select(KLUCB(model), bounds=SQUARE, seed=0)[0]
            recommend(model.condition_on_observations(x, torch.ones(count, 1)), bounds=SQUARE)
        launches.append(counts.launches)
    assert launches[1] < 1.1 * launches[0]
