"""`nested`: dynesty, static or dynamic, with its proposals evaluated in batches."""

import math
import warnings
from typing import Annotated, Any, Literal

import msgspec
import numpy as np

from ..core.errors import InputError
from ..core.problem import Problem
from ..core.settings import Positive
from .base import (
    NEGLIGIBLE_WEIGHT,
    Chain,
    Sampler,
    Target,
    check_size,
    compute_ess,
    has_many_modes,
    normalize_log_weights,
)
from .mixture import Mixture
from .tails import SigmaError

#: Number of parameters from which random walks replace uniform draws, which become inefficient.
_WALK_FROM_DIMENSIONS = 10
#: For a heavy tail, the default `nlivepoints` may grow by this factor; 4 for a costly likelihood.
_MAX_LIVE_POINT_FACTOR = 16
#: Evaluations per live point and parameter after which dynesty is stopped.
_EVALUATION_BUDGET = 5000
#: The operations for which dynesty must not use `InitialPointPool`.
_SERIAL_OPERATIONS = ("prior_transform", "propose_point", "update_bound", "stop_function")


class Nested(Sampler, frozen=True):
    """Nested sampling, with ln Z."""

    citations = ("dynesty: Speagle 2020, arXiv:1904.02180",)

    nestedType: Literal["single", "multi", "balls", "cubes"] = "multi"
    nlivepoints: Annotated[int, msgspec.Meta(ge=10, le=10**9)] = 500
    #: It stops when the live points can add less than this to ln Z.
    accuracy: Positive = 0.01
    dynamic: bool = False
    #: The factor on the bounds' volume. Unset: 2, or 1.25 for a costly likelihood.
    enlarge: Annotated[float, msgspec.Meta(ge=1)] | None = None
    priortype: Literal["u", "g"] = "u"
    sigma: Positive = 2.0
    print_params: bool = False
    showfiles: bool = False
    neuralNetwork: bool = False

    def __post_init__(self) -> None:
        if self.priortype == "g":
            raise InputError(
                "priortype: put Gaussian priors in [parameters], as h = normal 0.7 0.1"
            )
        if self.neuralNetwork:
            raise InputError("neuralNetwork: there is no emulator; importance is the fast sampler")

    def find_unused_keys(self) -> list[str]:
        return self.find_changed_keys("sigma", "print_params", "showfiles")

    def get_file_suffix(self, problem: Problem) -> str:
        return f"_{self.nestedType}"

    def check_problem(self, problem: Problem) -> None:
        if self.nlivepoints <= 2 * (size := len(problem.names)):
            raise InputError(
                f"nlivepoints: expected more than twice the {size} parameters, "
                f"got {self.nlivepoints}"
            )
        check_size("nlivepoints", 100 * self.nlivepoints, problem)

    def draw_chain(self, target: Target, guess: Mixture, rng: np.random.Generator) -> Chain:
        live_count = max_live_count = self.nlivepoints
        if not self.find_changed_keys("nlivepoints"):
            max_live_count *= _MAX_LIVE_POINT_FACTOR if target.problem.is_cheap else 4
            # The bounds omit a minor mode once it has no live point, which biases each σ low.
            live_count *= 4 if has_many_modes(guess) and target.problem.is_cheap else 1
        while True:
            chain = self._sample_once(target, rng, live_count)
            error = SigmaError.from_chains(
                target.problem.names, chain.points[None], chain.ess, chain.weights
            )
            if chain.failed_checks or error.is_converged or live_count == max_live_count:
                break
            # A new run, unlike a merged one, also has bounds that follow the tail more closely.
            live_count = min(math.ceil(1.5 * error.sample_size_factor * live_count), max_live_count)
        chain.diagnostics.update(live_points=live_count, sigma_error=error.relative_error)
        advice = f"raise nlivepoints above {live_count}"
        return chain._replace(
            failed_checks=chain.failed_checks or error.format_failed_checks(advice)
        )

    def _sample_once(self, target: Target, rng: np.random.Generator, live_count: int) -> Chain:
        """Run dynesty with `live_count` live points, within its evaluation budget."""
        initial_count = target.n_evaluations
        budget = _EVALUATION_BUDGET * live_count * target.dimensions
        with warnings.catch_warnings(record=True) as caught:
            warnings.simplefilter("always")
            results = self._run_dynesty(target, rng, live_count, budget)
        evaluation_count = target.n_evaluations - initial_count
        budget_message = (
            f"nested sampling used its budget of {budget:,} evaluations before it reached "
            f"accuracy = {self.accuracy:g}; use smc"
        )
        weights = normalize_log_weights(results.logwt)
        kept = weights > NEGLIGIBLE_WEIGHT
        messages = [
            f"dynesty: {warning.message}" for warning in caught if "dynesty" in warning.filename
        ]
        return Chain(
            results.samples[kept],
            weights[kept] / weights.max(),
            results.logl[kept],
            compute_ess(weights),
            "nested",
            {"iterations": int(results.niter), "efficiency": results.niter / evaluation_count},
            failed_checks=(budget_message,) if evaluation_count >= budget else (),
            cautions=tuple(dict.fromkeys(messages)),
            log_integral=(float(results.logz[-1]), float(results.logzerr[-1])),
        )

    def _run_dynesty(
        self, target: Target, rng: np.random.Generator, live_count: int, budget: int
    ) -> Any:
        import dynesty

        from .nested_proposals import (
            BatchedProposals,
            InitialPointPool,
            ProposalBuffer,
            patch_logsumexp,
        )

        cheap, is_walking = target.problem.is_cheap, target.dimensions >= _WALK_FROM_DIMENSIONS
        batch = live_count // 2 if is_walking else 1024 if cheap else 64
        pool = InitialPointPool(target)
        sampler = (dynesty.DynamicNestedSampler if self.dynamic else dynesty.NestedSampler)(
            pool.get_log_likelihood,
            lambda unit: unit,
            target.dimensions,
            nlive=live_count,
            bound="single" if is_walking else self.nestedType,
            rstate=rng,
            sample=BatchedProposals(stock=ProposalBuffer(target, rng, batch, is_walking)),
            enlarge=self.enlarge or (2.0 if cheap else 1.25),
            bootstrap=0,
            first_update={"min_ncall": 0, "min_eff": 101.0},
            # In calls per live point. A new bound costs as much as thousands of cheap calls, and
            # walks need none.
            update_interval=1e6 if is_walking else 20.0 if cheap else 1.5,
            pool=pool,
            queue_size=1,
            use_pool=dict.fromkeys(_SERIAL_OPERATIONS, False),
        )

        def report_progress(results: Any, iteration: int, *_: Any, **__: Any) -> None:
            target.report_progress(f"iteration {iteration}, {target.n_evaluations} evaluations")

        accuracy = {"dlogz_init" if self.dynamic else "dlogz": self.accuracy}
        with patch_logsumexp():
            sampler.run_nested(**accuracy, maxcall=budget, print_func=report_progress)
        return sampler.results
