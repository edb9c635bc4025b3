"""``engine = pyswarms``: the library that the PSO paper used, without its side effects."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..core.arrays import Array
from .search import Search

if TYPE_CHECKING:
    from .pso import PSO

#: Substitute for inf, which crashes pyswarms if the whole first generation has it.
_INVALID_VALUE = 1e300


@contextmanager
def isolate_global_state(seed: int) -> Iterator[None]:
    """Prevent pyswarms from changing the root logger, report.log and NumPy's random state."""
    state = np.random.get_state()  # noqa: NPY002
    np.random.seed(seed)  # noqa: NPY002
    previous_config = os.environ.get("LOG_CFG")
    os.environ["LOG_CFG"] = str(Path(__file__).with_name("pyswarms_logging.yaml"))
    try:
        yield
    finally:
        if previous_config is None:
            del os.environ["LOG_CFG"]
        else:
            os.environ["LOG_CFG"] = previous_config
        np.random.set_state(state)  # noqa: NPY002


def run_pyswarms(settings: PSO, search: Search, rng: np.random.Generator) -> None:
    """Run the searches one after another, in the parameters' own units, on χ²/2."""
    shape = (search.dimensions, search.runs, settings.nparticles)
    starts = search.scale_to_start_region(rng.random(shape))
    for run in range(search.runs):
        with isolate_global_state(int(rng.integers(2**32))):
            _run_swarm(settings, search, run, search.to_native(starts[:, run]).T)


def _run_swarm(settings: PSO, search: Search, run: int, start: Array) -> None:
    """Run pyswarms for the run with index `run`, from the positions `start`, (members, d)."""
    from pyswarms.single import GlobalBestPSO, LocalBestPSO

    low, high = search.problem.domain.box.T
    member_counts = (search.run_indices == run) * settings.nparticles
    iteration = 0

    def compute_half_chi2(positions: Array) -> Array:
        nonlocal iteration
        if not search.remaining[run]:
            return np.full(len(positions), _INVALID_VALUE)
        # fmax also replaces the NaN of a swarm that has diverged.
        inside = np.fmin(np.fmax(positions, low), high)
        points = search.from_native(inside.T)[:, None].repeat(search.runs, 1)
        used = search.evaluation_counts.copy()
        values = search.evaluate_points(points, member_counts)
        search.add_to_trail(iteration, points, values, search.evaluation_counts - used)
        search.record_history()
        iteration += 1
        return np.minimum(values[run] / 2, _INVALID_VALUE)

    options = {"c1": settings.opt_c1, "c2": settings.opt_c2, "w": settings.opt_w}
    if settings.method == "local":
        options |= {"k": settings.opt_k, "p": settings.opt_p}
    handling = settings.bound_handling or "periodic"
    optimizer = (LocalBestPSO if settings.method == "local" else GlobalBestPSO)(
        settings.nparticles,
        search.dimensions,
        options,
        bounds=(low, high),
        init_pos=start.copy(),
        oh_strategy={"w": "exp_decay", "c1": "lin_variation"} if settings.use_oh_strategy else None,
        bh_strategy="reflective" if handling == "reflect" else handling,
        ftol=settings.ftol if settings.early_stop else -np.inf,
        ftol_iter=settings.ftol_iter,
    )
    if settings.velocity_clamp:
        limit = settings.velocity_clamp * (high - low)
        optimizer.velocity_clamp = (-limit, limit)
    optimizer.optimize(
        compute_half_chi2, -(-search.budget[run] // settings.nparticles), verbose=False
    )
