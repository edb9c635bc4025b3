"""Draw mocks, run every method on them, and keep only their summaries."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass

import numpy as np

from ...core.arrays import Array, Indices
from ...core.problem import Problem
from ...core.storage import Arrays
from ..confidence_levels import ONE_SIGMA, TWO_SIGMA
from .mock_methods import MockEstimates
from .problem_batch import ProblemBatch, build_parameter_quantity
from .refit import RefitBatch, Refitter

#: Number of parameter points over which the model is averaged for the distance D0.
_D0_DRAW_COUNT = 100
#: Maps a problem, the offsets and best fits of its mocks, and a generator to estimates.
MockMethod = Callable[[Problem, Array, RefitBatch, np.random.Generator], MockEstimates]


def draw_mocks(
    problem: Problem, seed: int, mock_indices: Indices
) -> tuple[Array, dict[str, Array]]:
    """Draw the noise of the n mocks with the given indices. It depends only on seed and index.

    Returns:
        The noise in the problem's residual rows, (m, n); and by term, the whitened noise of its N
            data points before compression, (N, n).
    """
    generators = [np.random.default_rng([seed, 3, mock]) for mock in mock_indices.tolist()]
    rows, whitened_noise = [], {}
    for term in problem.terms:
        basis = problem.get_reduction_basis(term.name)
        size = term.rows if basis is None else len(basis)
        whitened_noise[term.name] = np.column_stack(
            [rng.standard_normal(size) for rng in generators]
        )
        rows.append(
            whitened_noise[term.name] if basis is None else basis.T @ whitened_noise[term.name]
        )
    return np.vstack(rows), whitened_noise


@dataclass
class MockRunner:
    """A callable that runs all methods on one chunk of mocks.

    Attributes:
        problem: The problem whose data are simulated.
        true_point: The parameters from which the mocks are drawn, (d, 1).
        fiducial: The true values by name: the d parameters, and then derived quantities.
        seed: The seed of the mocks' noise.
        methods: The estimation methods, by name.
        refitter: Finds the best fit to each mock.
    """

    problem: Problem
    true_point: Array
    fiducial: dict[str, float]
    seed: int
    methods: dict[str, MockMethod]
    refitter: Refitter

    def __post_init__(self) -> None:
        self.true_rows = self.problem.compute_rows(self.true_point)
        self.d0_datasets = [
            name
            for name, measurement in self.problem.physics.gaussian_datasets.items()
            if measurement.predict
        ]

    def fit_mocks(self, offsets: Array, rng: np.random.Generator) -> RefitBatch:
        """Fit the mocks with residual `offsets` (m, n), starting from the true point."""
        return self.refitter.fit_batch(
            ProblemBatch(self.problem, offsets), self.true_point[..., None], rng
        )

    def __call__(self, mock_indices: Indices, rng: np.random.Generator) -> Arrays:
        noise, whitened_noise = draw_mocks(self.problem, self.seed, mock_indices)
        offsets = self.true_rows + noise
        best = self.fit_mocks(offsets, rng)
        fixed_fits = [
            self._fit_with_true_value(index, offsets, rng) for index in range(len(self.true_point))
        ]
        evaluation_counts = [int(refits.evaluations.sum()) for refits in (best, *fixed_fits)]
        results = {
            "delta_chi2": np.array([refits.chi2 - best.chi2 for refits in fixed_fits]).T,
            "rested": best.converged,
        }
        data_noise = {
            name: self.problem.physics.gaussian_datasets[name].unwhiten(whitened_noise[name])
            for name in self.d0_datasets
        }
        for name, method in self.methods.items():
            samples, results[f"{name} failed"], evaluation_count = method(
                self.problem, offsets, best, rng
            )
            evaluation_counts.append(evaluation_count)
            summaries = [self.summarize_samples(mock_samples) for mock_samples in samples]
            for mock, summary in enumerate(summaries):
                mock_noise = {key: values[:, mock] for key, values in data_noise.items()}
                summary["d0"] = self._compute_d0(summary, mock_noise, rng)
            results |= {
                f"{name} {key}": np.array([summary[key] for summary in summaries])
                for key in summaries[0]
            }
        return results | {"evaluations": np.array(evaluation_counts)}

    def _fit_with_true_value(
        self, index: int, offsets: Array, rng: np.random.Generator
    ) -> RefitBatch:
        """Fit the mocks with parameter `index` fixed at its true value."""
        quantity = build_parameter_quantity(self.problem, self.problem.names[index])
        values = self.true_point[index].repeat(offsets.shape[1])
        batch = ProblemBatch(self.problem, offsets, [(quantity, values)])
        return self.refitter.fit_batch(batch, self.true_point[..., None], rng)

    def summarize_samples(self, samples: Array) -> Arrays:
        """Return the mean, σ, coverage and covariance of one mock's `samples`, (n, d)."""
        dimension_count, true_values = samples.shape[1], np.array(list(self.fiducial.values()))
        samples = self.problem.domain.wrap_around_center(samples.T, true_values[:dimension_count]).T
        samples = samples[~np.isnan(samples[:, 0])]
        if len(samples) < 2:
            nan_summary = dict.fromkeys(("mean", "sd", "in_68", "in_95"), true_values * np.nan)
            return nan_summary | {"covariance": np.full((dimension_count, dimension_count), np.nan)}
        names = list(self.fiducial)[dimension_count:]
        derived = self.problem.derived(samples, names) if names else {}
        table = np.column_stack((samples, *(derived[name] for name in names)))
        # The level of the smallest central interval that contains the true value.
        level = np.abs((table < true_values).mean(axis=0) - (table > true_values).mean(axis=0))
        return {
            "mean": table.mean(axis=0),
            "sd": table.std(axis=0, ddof=1),
            "in_68": 1.0 * (level <= ONE_SIGMA),
            "in_95": 1.0 * (level <= TWO_SIGMA),
            "covariance": np.atleast_2d(np.cov(samples.T)),
        }

    def _compute_d0(
        self, summary: Arrays, data_noise: Mapping[str, Array], rng: np.random.Generator
    ) -> Array:
        """Return D0 (eagle paper, Eq. 5.3) between one mock and the fitted model, by data set.

        Args:
            summary: The mock's mean and covariance, from which the model's parameters are drawn.
            data_noise: The mock's noise in each data set, in the units of the data.
            rng: Draws those parameters.
        """
        if np.isnan(summary["mean"][0]) or not data_noise:
            return np.full(len(data_noise), np.nan)
        draws = draw_gaussian_points(
            self.problem, summary["mean"], summary["covariance"], _D0_DRAW_COUNT, rng
        )
        distances = []
        for name, dataset_noise in data_noise.items():
            measurement = self.problem.physics.gaussian_datasets[name]
            model = measurement.predict(np.hstack((self.true_point, draws.T)))  # type: ignore[misc]
            residuals = (model[:, 1:] - model[:, :1] - dataset_noise[:, None])[
                :, np.isfinite(model[0, 1:])
            ]
            if measurement.free_offset:
                residuals -= np.average(residuals, axis=0, weights=1 / measurement.variances)
            variances = residuals.var(axis=1) + measurement.variances
            distances.append(np.mean(residuals.mean(axis=1) ** 2 / variances))
        return np.array(distances)


def draw_gaussian_points(
    problem: Problem, mean: Array, covariance: Array, count: int, rng: np.random.Generator
) -> Array:
    """Draw points (count, d) from a Gaussian, and clip them to the hard bounds.

    Entries of `mean` after the first d are derived quantities, and are ignored.
    """
    draws = rng.multivariate_normal(mean[: len(covariance)], covariance, count, method="eigh")
    return np.clip(draws, *problem.domain.reach.T)
