"""`tension`, which builds its problem from a model and two data combinations."""

from collections.abc import Sequence
from itertools import compress
from typing import Any

from ..inference.analyzer import AnalysisContext, ProgressCallback, analyze_problem
from ..inference.refits.catalog import RefitAnalyzer
from ..inference.tension.result import TensionResult
from ..problems.loading import load_problem
from ..problems.name_resolution import split_datasets


def tension(
    model: Any,
    first: Any,
    second: Any,
    *,
    quantities: Sequence[str] = (),
    n: int = 0,
    seed: int | None = None,
    nproc: int = 1,
    progress: ProgressCallback | None = None,
    **keywords: Any,
) -> TensionResult:
    """Measure the tension between two combinations of data within a model.

    Args:
        model: As for `load_problem`.
        first: The first combination of data sets, as for `load_problem`.
        second: The second combination, which is independent of the first. A data set that is in
            both, such as BBN, is shared like a prior.
        quantities: The quantities of the parameter shift. By default, all that both constrain.
        n: The number of mocks without tension, which calibrate each measure.
        seed: The same seed gives the same result. None draws a random seed.
        nproc: The number of processes for the mocks, or for a costly likelihood.
        progress: A callback that receives lines of progress text.
        **keywords: Keyword arguments of `load_problem`, such as ``parameters``.

    Returns:
        The parameter shift, the loss in goodness of fit and the suspiciousness, each in σ.
    """
    sides = [split_datasets(first), split_datasets(second)]
    keys_by_side = [[w.lower() if isinstance(w, str) else id(w) for w in side] for side in sides]
    is_new = [key not in keys_by_side[0] for key in keys_by_side[1]]
    problem = load_problem(model, [*sides[0], *compress(sides[1], is_new)], **keywords)
    all_keys = [*keys_by_side[0], *compress(keys_by_side[1], is_new)]
    names = dict(zip(all_keys, problem.spec.datasets.split("+"), strict=True))
    data_term_names = [term.name for term in problem.data_terms]
    between = [
        "+".join(names[key] for key in side if names[key] in data_term_names)
        for side in keys_by_side
    ]
    # Without a shared data set, the second side defaults to all remaining data sets.
    between = between[:1] if all(is_new) else between
    settings = dict(between=between, quantities=quantities, n=n, nproc=nproc)
    analyzer = RefitAnalyzer.from_sections("tension", {"tension": settings})
    return analyze_problem(analyzer, problem, AnalysisContext.from_seed(seed, progress=progress))
