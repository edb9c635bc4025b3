"""Fit dark-energy models to cosmological data with nature-inspired optimizers."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

__version__ = "0.3.0.dev0"

# The public names, by module. They are imported on first use, so that the command line can set
# NumPy's thread count before NumPy loads.
_EXPORTS = {
    "core.errors": "FitError InputError",
    "core.problem": "Problem",
    "cosmology.models.user": "define_model",
    "driver.runner": "compare run",
    "driver.tension_api": "tension",
    "inference.fit": "fit",
    "inference.quantity": "Quantity",
    "inference.refits.leave_out": "LeaveOutResult",
    "inference.tension.result": "Measure TensionResult",
    "output.summary_table": "Table table",
    "inference.fit_result": "FitResult",
    "inference.refits.api": ("bootstrap feldman_cousins leave_out mock_study profile significance"),
    "inference.refits.results": "MockStudy ProfileResult SignificanceResult",
    "inference.result": "Result",
    "inference.sample": "sample",
    "inference.sample_result": "SampleResult",
    "likelihoods.user.function_likelihood": "define_likelihood",
    "optimizers.minimize": "minimize",
    "output.figures": "plot",
    "output.serialization": "load",
    "plugin.analyzers": "GA_optimizer IMODE_optimizer PEOA_optimizer PSO_optimizer",
    "plugin.driver_mc": "DriverMC",
    "plugin.registration": "register",
    "problems.cobaya": "load_cobaya",
    "problems.loading": "load_problem",
}
_MODULES = {name: module for module, names in _EXPORTS.items() for name in names.split()}
__all__ = list(_MODULES)

if TYPE_CHECKING:
    from .core.errors import FitError, InputError
    from .core.problem import Problem
    from .cosmology.models.user import define_model
    from .driver.runner import compare, run
    from .driver.tension_api import tension
    from .inference.fit import fit
    from .inference.fit_result import FitResult
    from .inference.quantity import Quantity
    from .inference.refits.api import (
        bootstrap,
        feldman_cousins,
        leave_out,
        mock_study,
        profile,
        significance,
    )
    from .inference.refits.leave_out import LeaveOutResult
    from .inference.refits.results import MockStudy, ProfileResult, SignificanceResult
    from .inference.result import Result
    from .inference.sample import sample
    from .inference.sample_result import SampleResult
    from .inference.tension.result import Measure, TensionResult
    from .likelihoods.user.function_likelihood import define_likelihood
    from .optimizers.minimize import minimize
    from .output.figures import plot
    from .output.serialization import load
    from .output.summary_table import Table, table
    from .plugin.analyzers import GA_optimizer, IMODE_optimizer, PEOA_optimizer, PSO_optimizer
    from .plugin.driver_mc import DriverMC
    from .plugin.registration import register
    from .problems.cobaya import load_cobaya
    from .problems.loading import load_problem


def __getattr__(name: str) -> Any:
    if name not in _MODULES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    globals()[name] = getattr(import_module(f".{_MODULES[name]}", __name__), name)
    return globals()[name]


def __dir__() -> list[str]:
    return [*__all__, "__version__"]
