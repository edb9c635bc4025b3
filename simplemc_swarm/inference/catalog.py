"""The registry of all analyzers, by name."""

from ..core.settings import Settings
from ..optimizers.catalog import OPTIMIZERS
from ..samplers.catalog import SAMPLERS
from .analyzer import Analyzer
from .fit import FitAnalyzer
from .refits.catalog import ESTIMATORS, RefitAnalyzer
from .sample import SamplingAnalyzer

#: The settings class of each analyzer. Its docstring describes the analyzer, and its `citations`
#: holds the citations.
ANALYZER_SETTINGS: dict[str, type[Settings]] = {**OPTIMIZERS, **SAMPLERS, **ESTIMATORS}
#: The class that runs each analyzer.
ANALYZER_CLASSES: dict[str, type[Analyzer]] = {
    **dict.fromkeys(OPTIMIZERS, FitAnalyzer),
    **dict.fromkeys(SAMPLERS, SamplingAnalyzer),
    **dict.fromkeys(ESTIMATORS, RefitAnalyzer),
}
#: The INI sections that give analyzers values by parameter name.
INPUT_SECTIONS = sorted(
    filter(
        None,
        {
            FitAnalyzer.input_section,
            *(estimator.input_section for estimator in ESTIMATORS.values()),
        },
    )
)
