"""Periodicity, points by name, and the constraints of a problem's parts."""

import numpy as np
import pytest

import simplemc_swarm as sw


def compute_wrapped_distance(angle, center):
    return (angle - center + 90) % 180 - 90


def require_bounds(points):
    if not ((points >= 0) & (points <= 180)).all():
        raise ValueError("outside the bounds")
    return points[:, 0]


@pytest.mark.parametrize(
    ("compute_chi2", "is_periodic"),
    [
        (lambda points: -np.exp(-(((points[:, 0] - 100) / 5) ** 2)), False),
        (lambda points: ((points[:, 0] - 90) ** 2 - 90**2) ** 2, False),
        (lambda points: -np.exp(-(((require_bounds(points) - 100) / 5) ** 2)), False),
        (lambda points: -np.exp(-((compute_wrapped_distance(points[:, 0], 100) / 5) ** 2)), True),
        (lambda points: np.cos(np.radians(2 * points[:, 0])), True),
        (lambda points: np.sin(np.radians(2 * require_bounds(points))), True),
    ],
    ids=["flat ends", "double well", "undefined outside", "wrapped peak", "cosine", "sine"],
)
def test_periodicity_needs_evidence_beyond_flat_bounds(compute_chi2, is_periodic):
    problem = sw.Problem.from_chi2(compute_chi2, {"angle": (0, 180)})
    assert bool(problem.spec.periods) == is_periodic


def test_points_may_be_given_by_name():
    problem = sw.load_problem("wCDM", "DESI_DR2")
    point = {"w": -0.9, "h": 0.7, "Om": 0.3, "Obh2": 0.022}
    assert problem.chi2(point) == problem.chi2([0.3, 0.022, 0.7, -0.9])
    assert problem.predict("H", 0, point | {"h": [0.6, 0.7]}) == pytest.approx([60, 70])


@pytest.mark.parametrize(
    ("points", "message"),
    [
        ({"Om": 0.3, "h": 0.7}, "no value for Obh2"),
        ({"Om": 0.3, "Obh2": 0.022, "hh": 0.7}, "did you mean 'h'"),
        ({"Om": 0.3, "Obh2": 0.022, "h": "high"}, "expected numbers for Om, Obh2, h"),
        ("best", "got 'best'"),
    ],
)
def test_invalid_points_raise_input_error(points, message):
    with pytest.raises(sw.InputError, match=message):
        sw.load_problem("LCDM", "DESI_DR2").chi2(points)


def test_part_drops_only_constraints_on_quantities_that_it_lacks(monkeypatch):
    problem = sw.load_problem("LCDM", "DESI_DR2+fs8").constrained("s8 > 0.5", "S8 < 2", "Om < 0.4")
    assert problem.select_datasets({"DESI_DR2": ()}).spec.constraints == ["Om < 0.4"]

    def raise_input_error(self, *inequalities):
        if inequalities:
            raise sw.InputError("another cause")
        return self

    monkeypatch.setattr(sw.Problem, "constrained", raise_input_error)
    with pytest.raises(sw.InputError, match="another cause"):
        problem.select_datasets({"DESI_DR2": ()})


def test_users_function_may_have_annotations_that_are_not_imported():
    def w(z: ArrayLike, w0: ArrayLike):  # noqa: F821
        return w0 + 0 * z

    problem = sw.load_problem(sw.define_model(w=w, parameters={"w0": (-2, 0)}), "DESI_DR2")
    point = [0.3, 0.022, 0.7, -0.9]
    assert problem.chi2(point) == pytest.approx(sw.load_problem("wCDM", "DESI_DR2").chi2(point))
