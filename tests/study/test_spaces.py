"""Steps, periodic numbers and conditional parameters, as a user meets them."""

import io
import math
from decimal import Decimal

import numpy as np
import pandas as pd
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from matplotlib import pyplot

from torchkb import Choice, Integer, Linear, Real, Study, plot
from torchkb.domains import Inputs, Space
from torchkb.engine.declaration import count_settings, declare
from torchkb.models.data.layout import layout_of
from torchkb.models.data.points import Points
from torchkb.study.store.storage import StorageError

ANGLE = Real(0, 360, periodic=True)
TREE = {
    "nesterov": Real(0, 1, when={"kind": "heavy"}),  # before its parent
    "solver": Choice(["sgd", "adam", "newton"]),
    "kind": Choice(["plain", "heavy"], when={"solver": "sgd"}),
    "beta": Integer(0, 40, step=10, when={"solver": ["adam", "sgd"]}),
    "angle": ANGLE,
}


def tree_rate(params):
    level = {"sgd": -1.5, "adam": -2, "newton": -3}[params["solver"]]
    near = 1.5 * math.cos(math.radians(params["angle"] - 350))
    return 1 / (1 + math.exp(-level - near - 2.5 * params.get("nesterov", 0)))


def told(space, rate, count=40, **arguments):
    """A study with exact results at random settings."""
    study, domain = Study(space, seed=0, **arguments), Space(space)
    runs = [s.params for s in domain.decode(np.random.default_rng(0).random((count, domain.width)))]
    study.tell(runs, [round(50 * rate(params)) for params in runs], 50)
    return study


@pytest.fixture(scope="module")
def tree():
    return told(TREE, tree_rate, 60)


@given(
    st.integers(-999, 999), st.integers(1, 99), st.integers(1, 60), st.integers(0, 7), st.booleans()
)
def test_every_step_is_a_clean_decimal_and_survives_the_cube(low, step, count, digits, log):
    exact = [float(Decimal(low + i * step).scaleb(-digits)) for i in range(count + 1)]
    p = Real(exact[0], exact[-1], log and low > 0, step=float(Decimal(step).scaleb(-digits)))
    assert p.values == exact == p.decode(p.encode(exact)).tolist()
    assert [p.check("x", float(np.float32(value))) for value in exact] == exact


def test_suggestions_keep_to_steps_and_constraints_and_results_need_not():
    space = {"a": Real(0, 1, step=0.1), "n": Integer(1, 100, log=True, step=7), "c": Real(0, 1)}
    study = Study(space, seed=0, constraints=[Linear({"a": 1, "c": 1}, lower=1.05, upper=1.05)])
    study.tell({"a": 0.25, "n": 3, "c": 0.8}, 50, 50)
    asked = study.ask(6)
    study.tell(asked, [0, 1, 0, 0, 1, 0])
    assert study.history[0].params == {"a": 0.25, "n": 3, "c": 0.8}
    for one in [*asked, *study.ask(3), *study.top(3)]:
        assert one.params["a"] in [i / 10 for i in range(1, 11)]
        assert one.params["n"] % 7 == 1
        assert one.params["a"] + one.params["c"] == pytest.approx(1.05)


def test_few_steps_and_branches_are_a_finite_set():
    space = {"on": Choice([False, True]), "x": Real(0, 1, step=0.3, when={"on": True})}
    assert count_settings(Space(space)) == 5
    found = [s.params for s in Study(space, acquisition="discover").ask(5)]
    assert sorted(p.get("x", -1) for p in found) == [-1, 0, 0.3, 0.6, 0.9]


def test_a_revision_keeps_old_results_and_the_new_steps():
    study = told({"x": Real(0, 1)}, lambda p: 1 - p["x"], 8)
    study.revise({"x": Real(0.25, 0.9, step=0.2)})
    first, *rest = (one.params["x"] for one in study.top(9))
    assert [first, *sorted(rest)] == [0.25, 0.45, 0.65, 0.85]
    assert study.total_trials == 400


def test_values_wrap():
    study = Study({"a": Real(-180, 180, periodic=True), "hour": Integer(0, 23, periodic=True)})
    study.tell({"a": [180, 190.1, -541], "hour": [24, -1, 23]}, [1, 0, 1])
    assert [[*r.params.values()] for r in study.history] == [[-180, 0], [-169.9, 23], [179, 23]]
    assert Real(0, 360, step=90, periodic=True).values == [0, 90, 180, 270]


@pytest.mark.parametrize("sharpness", [1, 12])  # without a window, and with one
def test_turning_the_results_turns_the_answers(sharpness):
    random, studies = np.random.default_rng(0), []
    offsets = np.vstack([random.uniform(-180, 180, (15, 2)), random.normal(0, 20, (25, 2))])
    rates = 0.9 * np.exp(sharpness * (np.cos(np.radians(offsets)) - 1).sum(1))
    for peak in ([358, 3], [170, 200]):
        study = Study({"a": ANGLE, "b": ANGLE}, seed=0)
        study.tell(offsets + peak, (20 * rates).round(), 20)
        found = np.array([*study.best().params.values()])
        assert abs((found - peak + 180) % 360 - 180).max() < 8
        assert not [finding for finding in study.check() if finding.kind == "edge"]
        studies.append(study.predict(offsets[::-1] / 2 + peak).mean)
    torch.testing.assert_close(*studies, atol=1e-4, rtol=0)


def test_the_search_crosses_the_seam_within_a_window():
    study = Study({"a": ANGLE}, seed=0)
    offsets = np.array([*range(-150, 180, 30), -12, -8, -4, 4, 8, 12.0])
    study.tell(offsets + 2, (5 * np.exp(-((offsets / 15) ** 2))).round(), 5)
    low, high = study._synced.engine().advance().tracker.window[:, 0]
    assert high - low < 0.7
    angles = [one.params["a"] for one in study.ask(12, trials=20)]
    assert all(0 <= angle < 360 for angle in angles)
    assert any(0 < angle < 30 for angle in angles)
    assert any(angle > 330 for angle in angles)


def test_an_angle_has_no_seam_beside_a_monotone_input():
    space = {"a": ANGLE, "dose": Real(0, 1, monotone="increasing")}
    study = told(space, lambda p: p["dose"] * p["a"] / 360, 20)
    before, after = study.predict(np.array([[359.999, 0.9], [0.001, 0.9]])).mean.tolist()
    assert before == pytest.approx(after, abs=1e-3)


def test_only_active_parameters_are_suggested_and_the_best_branch_is_found(tree):
    best = tree.best().params
    assert (best["solver"], best["kind"], best["nesterov"] > 0.8) == ("sgd", "heavy", True)
    for one in [*Study(TREE, seed=1).ask(12), *tree.top(8)]:
        params = one.params
        assert ("kind" in params) == (params["solver"] == "sgd")
        assert ("nesterov" in params) == (params.get("kind") == "heavy")
        assert ("beta" in params) == (params["solver"] != "newton")
    assert tree.best(fixed={"nesterov": 0.1}).params["kind"] == "heavy"
    assert [*tree.best(fixed={"solver": "newton", "beta": 10}).params] == ["solver", "angle"]


def test_an_inactive_parameter_has_no_effect(tree):
    base = {"solver": "newton", "angle": 10}
    others = [{}, {"beta": None, "kind": ""}, {"beta": 999, "kind": "heavy", "nesterov": math.nan}]
    assert len({tree.predict(base | other).mean.item() for other in others}) == 1
    engine = tree._synced.engine()
    X = engine.encode([tree.domain.check(base)]).requires_grad_()
    (slope,) = torch.autograd.grad(sum(engine.tracker.fitted.process().marginals(X)).sum(), X)
    assert slope[0, [0, 4, 5]].tolist() == [0, 0, 0]
    assert slope[0, 6] != 0


@pytest.mark.parametrize(
    "parent",
    [
        Choice(["a", "b", "c"]),
        Choice([0, 1]),
        Choice([7]),
        Integer(3, 3),
        Integer(1, 6, log=True),
        Integer(0, 5, periodic=True),
        Real(0, 1, step=0.35),
    ],
)
def test_the_model_and_the_space_agree_on_what_is_active(parent):
    for values in (parent.values[:1], parent.values[-1:], parent.values[1::2] or parent.values):
        space = Space({"child": Real(0, 1, when={"parent": values}), "parent": parent})
        unit = np.random.default_rng(0).random((200, space.width))
        layout = layout_of(declare(Inputs(space)).inputs, torch.device("cpu"))
        expected = ["child" in setting.params for setting in space.decode(unit)]
        for X in [space.snap(unit), *[unit] * (not isinstance(parent, Choice))]:
            assert layout.active(Points(torch.as_tensor(X)))[:, 0].tolist() == expected


def test_effects_and_pictures_show_a_parameter_where_it_is_active(tree):
    effects = tree.effects()
    assert effects["beta"].values == [0, 10, 20, 30, 40]
    assert effects["nesterov"].mean[-1] - effects["nesterov"].mean[0] > 0.1
    assert effects["beta"].share < 0.02 < effects["solver"].share < effects["angle"].share
    figure = plot.slices(tree, ["nesterov", "solver"])
    assert np.ptp(figure.axes[0].lines[0].get_ydata()) > 0.25
    assert len(plot.surface(tree, "kind", "angle", at={"beta": 10}).axes) == 4
    with pytest.raises(ValueError, match="exists only when"):
        plot.slices(tree, "beta", at={"solver": "newton"})
    pyplot.close("all")


def test_a_threshold_lies_within_a_branch(tree):
    found = tree.threshold(0.7, "nesterov", {"angle": 350, "beta": 0})
    assert found.lower < math.log(0.7 / 0.3) / 2.5 < found.upper
    with pytest.raises(ValueError, match="is periodic"):
        tree.threshold(0.3, "angle", {"solver": "newton"})


def test_a_log_with_blanks_goes_through_a_file_and_back(tree):
    frame = tree.to_frame()
    assert frame["beta"].isna().equals(frame["solver"] == "newton")
    sheet, other = pd.read_csv(io.StringIO(frame.to_csv(index=False))), Study(TREE)
    other.tell(sheet)
    other.tell(sheet)
    assert [r.params for r in other.history] == [pytest.approx(r.params) for r in tree.history]
    other.tell(pd.DataFrame({"solver": ["newton"], "angle": [1], "successes": [1]}))
    with pytest.raises(ValueError, match="missing for 'beta', since 'solver' is 'adam' or 'sgd'"):
        other.tell({"solver": "adam", "angle": 1, "beta": math.nan}, 1)


def test_a_stored_study_with_a_start_and_a_context_resumes_exactly(tmp_path):
    context = {"gpu": Choice([False, True]), "memory": Real(1, 8, when={"gpu": True})}
    start, path = {"solver": "adam", "beta": 20, "angle": 0}, tmp_path / "study.db"
    kept = Study(TREE, seed=0, start=start, context=context)
    Study(TREE, seed=0, start=start, context=context, storage=path)
    for seen in [{"gpu": False}, {"gpu": True, "memory": 2}] * 2:
        studies = kept, Study(TREE, storage=path, context=context)
        first, second = (study.ask(3, trials=20, context=seen) for study in studies)
        assert [s.params for s in first] == [s.params for s in second]
        for study, asked in zip(studies, (first, second), strict=True):
            study.tell(asked[:2], [round(20 * tree_rate(s.params)) for s in asked[:2]])
    assert kept.history[0].params == start
    assert kept.best(context={"gpu": False}) == Study(storage=path).best(context={"gpu": False})
    kept.tell(kept.to_frame())
    assert len(kept.history) == 12
    reordered = Integer(0, 40, step=10, when={"solver": ("sgd", "adam")})
    Study(TREE | {"beta": reordered}, storage=path)
    with pytest.raises(StorageError, match="different space"):
        Study(TREE | {"angle": Real(0, 360)}, storage=path)


def test_a_revision_that_retires_a_value_keeps_its_records_whole():
    def space(*solvers):
        return {"solver": Choice(solvers), "x": Real(0, 1, when={"solver": solvers[1:]})}

    study = Study(space("a", "b", "c"))
    study.tell([{"solver": "c", "x": 0.5}, {"solver": "a"}], [1, 0])
    study.revise(space("a", "b"))
    assert study.history[0].params == {"solver": "c", "x": 0.5}
    with pytest.raises(ValueError, match="would be incomplete"):
        study.revise(space("b", "a"))


def test_an_array_has_the_columns_of_the_space_in_order():
    study = Study({"x": Real(0, 0.3), "n": Integer(0, 5)}, context={"load": Real(0, 1)})
    study.tell(torch.tensor([[0.3, 2], [0.25, 5]]), torch.tensor([1, 0]), context={"load": 1})
    study.tell(np.array([0.1, 1, 0.5]), 1)
    assert [[*r.params.values()] for r in study.history] == [[0.3, 2], [0.25, 5], [0.1, 1]]
    assert study.predict(np.array([[0.1, 1]])).mean == study.predict({"x": 0.1, "n": 1}).mean
    with pytest.raises(ValueError, match=r"n x 2, with the columns \['x', 'n'\]"):
        study.predict(torch.zeros(3, 4))


def test_the_space_and_the_context_each_have_their_own_limit_on_columns():
    study = Study({"a": Choice(range(600))}, context={"q": Choice(range(600))})
    study.tell({"a": [5, 599], "q": [599, 599]}, [2, 45], 50)
    low, high = study.predict({"a": [5, 599], "q": [599, 599]}).mean
    assert low < 0.15 < 0.8 < high


SWITCH = {"s": Choice([0, 1])}


@pytest.mark.parametrize(
    ("make", "reason"),
    [
        (lambda: Real(0, 1, step=0), "step must be above 0"),
        (lambda: Real(0, 1, step=2), "at most high"),
        (lambda: Integer(0, 9, step=1.5), "step"),
        (lambda: Real(0, 360, step=7, periodic=True), "whole steps"),
        (lambda: Real(1, 9, log=True, periodic=True), "not on a log scale"),
        (lambda: Real(0, 9, monotone="increasing", periodic=True), "not monotone"),
        (lambda: Real(0, 9, monotone="up"), "monotone must be"),
        (lambda: Real(0, 1, when={"s": []}), "needs a value"),
        (lambda: Study({"x": Real(0, 1, step=0.1)}, start={"x": 0.25}), "between two steps"),
        (lambda: Study({"a": ANGLE}, constraints=Linear({"a": 1}, 3)), "is periodic"),
        (lambda: Study(TREE, constraints=Linear({"beta": 1}, 3)), "may be absent"),
        (lambda: Study(SWITCH | {"x": Real(0, 1, when={"t": 1})}), "Unknown parameter 't'"),
        (lambda: Study(SWITCH | {"x": Real(0, 1, when={"s": 2})}), r"one of \[0, 1\], not 2"),
        (lambda: Study({"a": ANGLE, "x": Real(0, 1, when={"a": 1})}), "cannot depend on 'a'"),
        (lambda: Study({"s": Choice([0, 1], when={"s": 0})}), "cycle"),
        (
            lambda: Study(TREE | {"x": Real(0, 1, when={"kind": "plain", "solver": "adam"})}),
            "never active",
        ),
    ],
)
def test_what_makes_no_sense_is_refused_with_the_reason(make, reason):
    with pytest.raises(ValueError, match=reason):
        make()
