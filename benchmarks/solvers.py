"""Our optimizers and their peers behind one call: solve(f, bounds, seed, budget) -> lowest value.

Every peer gets whole batches, which is its fastest mode. With no budget, a solver makes one run
with its own defaults and stopping rule.
"""

import warnings
from functools import partial

import numpy as np
from scipy.optimize import differential_evolution

import simplemc_swarm as sw

with warnings.catch_warnings(action="ignore"):
    import cma


class BudgetExhaustedError(Exception):
    pass


class Counted:
    """Counts a batched function's points, keeps its lowest value, and ends a peer at its budget."""

    def __init__(self, function, budget=None):
        self._function, self._budget = function, budget
        self.evaluations, self.lowest = 0, np.inf

    def __call__(self, points):
        left = len(points) if self._budget is None else self._budget - self.evaluations
        if left <= 0:
            raise BudgetExhaustedError
        values = np.asarray(self._function(points[:left]))
        self.evaluations += len(values)
        self.lowest = min(self.lowest, values.min())
        if left < len(points):
            raise BudgetExhaustedError
        return np.minimum(values, 1e100)


def run_scipy_de(function, bounds, rng):
    def columns(x):
        return function(x.T) if x.ndim == 2 else function(x[None])[0]

    differential_evolution(columns, bounds, rng=rng, vectorized=True, updating="deferred")


def run_pycma(function, bounds, rng):
    low, high = np.array(bounds).T
    options = {"bounds": [0, 1], "seed": int(rng.integers(1, 2**31)), "verbose": -9, "tolfun": 1e-4}
    strategy = cma.CMAEvolutionStrategy(rng.random(len(low)), 0.3, options)
    while not strategy.stop():
        unit = strategy.ask()
        strategy.tell(unit, function(low + np.array(unit) * (high - low)).tolist())


def run_pyswarms(function, bounds, rng):
    """With the PSO paper's settings."""
    paper = {"nparticles": 100, "iterations": 150, "opt_w": 0.9, "opt_c1": 0.5, "opt_c2": 0.8}
    sw.minimize(
        function, bounds, "pso", seed=rng.integers(2**31), engine="pyswarms", polish=False, **paper
    )


PEERS = {"differential_evolution": run_scipy_de, "pycma": run_pycma, "pyswarms": run_pyswarms}
OURS = ("auto", "imode", "peoa", "pso", "ga")


def run_peer(peer, function, bounds, seed, budget=None):
    """One run, or with a budget, restarts until it is spent."""
    counted, rng = Counted(function, budget), np.random.default_rng(seed)
    try:
        peer(counted, bounds, rng)
        while budget:
            peer(counted, bounds, rng)
    except BudgetExhaustedError:
        pass
    return counted


def run_ours(name, function, bounds, seed, budget=None):
    counted = Counted(function)
    sw.minimize(counted, bounds, name, seed=seed, max_evaluations=budget)
    return counted


SOLVERS = {name: partial(run_ours, name) for name in OURS}
SOLVERS |= {name: partial(run_peer, peer) for name, peer in PEERS.items()}
