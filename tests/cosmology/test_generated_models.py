"""A few of the generated models. `python -m tests.cosmology.generated_models` runs 500."""

import numpy as np
import pytest

import simplemc_swarm as sw
from simplemc_swarm.cosmology import adaptive_quadrature

from . import scipy_reference
from .generated_models import GENERATORS, Outcome, compare_with_scipy


@pytest.mark.parametrize("seed", range(2 * len(GENERATORS)))
def test_generated_model_agrees_with_scipy(seed):
    comparison = compare_with_scipy(seed)
    assert comparison.outcome is Outcome.AGREES, comparison


def compute_narrow_peak(z, height):
    return 1 + height * np.exp(-(((z - 0.83) / 0.006) ** 2))


def test_distance_includes_peak_between_nodes_of_coarse_grid(monkeypatch):
    model = sw.define_model(density=compute_narrow_peak, parameters={"height": (0, 2)})
    background = scipy_reference.Background(0.3, 0.7, 0.022, 0.0)
    history = scipy_reference.solve_density(background, lambda z: compute_narrow_peak(z, 2.0))
    expected = scipy_reference.compute_distance(background, history, 2.0)

    def compute_distance():
        return sw.load_problem(model, "DESI_DR2").predict("DM", 2.0, [0.3, 0.022, 0.7, 2.0])

    assert compute_distance() == pytest.approx(expected, rel=1e-6)
    monkeypatch.setattr(
        adaptive_quadrature.AdaptiveQuadrature, "_refine_to_match_reference", lambda *_: None
    )
    assert compute_distance() != pytest.approx(expected, rel=1e-4)
