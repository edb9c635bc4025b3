"""Convert observables to the residual rows of a `Problem`: the data sets', then the priors'."""

from collections.abc import Callable

import numpy as np

from ..core.arrays import Array, build_consecutive_slices
from ..core.model_interface import BatchFunction, GaussianDatasetInfo
from ..core.parameters import Parameter, ParameterSpace
from ..core.problem import EvaluationCost, LikelihoodTerm
from ..cosmology.observables import Observables, Requirements
from ..likelihoods.gaussian import BoundData, Chi2Data, GaussianData, WhitenedData, whiten_data
from ..likelihoods.model_assumptions import check_assumptions
from ..likelihoods.subsets import get_row_labels


class ResidualLayout:
    """The terms of χ² for `datasets` and for the Gaussian priors in `space`.

    Attributes:
        needs: The observables that all data sets need together.
        cost: The highest evaluation cost among the data sets.
        cautions: The cautions of the data sets.
        terms: One term for each data set, followed by one for each prior.
        measured: What mocks need of each Gaussian data set, by name.
    """

    def __init__(self, space: ParameterSpace, datasets: BoundData) -> None:
        self.space, self.datasets, self.needs = space, datasets, Requirements()
        self.cost = max(
            (data.cost for data in datasets.values()), default=EvaluationCost.VECTORIZED
        )
        self.cautions = [caution for data in datasets.values() for caution in data.cautions]
        self.terms: list[LikelihoodTerm] = []
        self.gaussian_datasets: dict[str, GaussianDatasetInfo] = {}
        whitened_datasets = [self._add_term(name, data) for name, data in datasets.items()]
        row_slices = build_consecutive_slices([term.rows for term in self.terms])
        self._steps = []
        for data, whitened, row_slice in zip(
            datasets.values(), whitened_datasets, row_slices, strict=True
        ):
            self._steps.append(
                (
                    data.needs.build_selector(self.needs),
                    data.predict,
                    whitened.whiten_rows,
                    row_slice,
                )
            )
            self.needs += data.needs
        # One matrix gives all that is linear in the parameter table: the negated whitened data, and
        # the priors' residuals.
        linear = [space.build_linear_matrix(-whitened.target) for whitened in whitened_datasets]
        for p in space.free:
            if p.prior:
                linear.append(_build_prior_row(p, *p.prior, space))
                self.terms.append(
                    LikelihoodTerm(f"prior_{p.name}", 1, 0, is_prior=True, degrees_of_freedom=1)
                )
        self._linear = np.concatenate(linear)

    def _add_term(self, name: str, data: GaussianData | Chi2Data) -> WhitenedData:
        """Append the term of a data set, and return its whitening and whitened values."""
        if isinstance(data, Chi2Data):
            degrees_of_freedom = data.n_data if data.is_gaussian else 0
            term = LikelihoodTerm(
                name,
                1,
                data.n_data,
                data.is_prior,
                degrees_of_freedom=degrees_of_freedom,
                is_residuals=False,
            )
            self.terms.append(term)
            return WhitenedData(np.asarray, np.zeros(1))
        check_assumptions(name, data.assumptions, self.space)
        whitened, value_count, has_free_offset = (
            whiten_data(data),
            len(data.values),
            data.offset_sigma == np.inf,
        )
        if data.is_note_warning:
            self.cautions.append(f"{name}: {data.note}")
        term = LikelihoodTerm(
            name,
            len(whitened.target),
            value_count,
            note=data.note,
            degrees_of_freedom=value_count - 1 if has_free_offset else value_count,
        )
        working_row_count, labels = (
            sum(map(len, data.needs.redshifts.values())),
            dict.fromkeys(get_row_labels(data)),
        )
        self.terms.append(term._replace(working_rows=working_row_count, labels=tuple(labels)))
        self.gaussian_datasets[name] = GaussianDatasetInfo(
            data.noise.variances, data.noise.unwhiten, whitened.get_basis, has_free_offset
        )
        return whitened

    def build_evaluator(self, observe: Callable[[Array], Observables]) -> BatchFunction:
        """Return the function from points, (d, n), to rows, (m, n).

        `observe` takes a parameter table. The result does not refer to this object, so it is cheap
        to serialize.
        """
        space, linear, steps = self.space, self._linear, self._steps

        def evaluate_rows(points: Array) -> Array:
            table = space.build_table(points)
            observables, rows = observe(table), linear.dot(table)
            for select_observables, predict, whiten, row_slice in steps:
                target = rows[row_slice]
                target += whiten(predict(select_observables(observables)))
            return rows

        return evaluate_rows


def _build_prior_row(
    parameter: Parameter, mean: float, sigma: float, space: ParameterSpace
) -> Array:
    """Return the row whose product with the table is the prior's residual, (value - mean) / σ."""
    slopes = {parameter.name: 1.0}
    if parameter.prior_dependency:
        other_name, slope = parameter.prior_dependency
        slopes[other_name] = -slope
        mean -= slope * space.parameters[other_name].value
    return space.build_linear_matrix(np.array([-mean]), **slopes) / sigma
