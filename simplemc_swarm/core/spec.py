"""`ProblemSpec`: the definition of a problem, as frozen data that results and files store."""

from collections.abc import Sequence
from typing import Any

import msgspec

#: The fields that define the model.
_MODEL_FIELDS = ("model", "model_code", "bin_edges", "massive_neutrinos", "fixed")
#: The fields that define the data.
_DATA_FIELDS = (
    "datasets",
    "dataset_options",
    "data_code",
    "prefact",
    "derived_priors",
    "fiducial_model",
    "fiducial_values",
)
#: The fields that define the likelihood.
_LIKELIHOOD_FIELDS = (*_MODEL_FIELDS, *_DATA_FIELDS, "sound_horizon", "files", "sources")
#: The fields that define the prior.
_PRIOR_FIELDS = ("bounds", "priors", "log_uniform", "constraints")


class ProblemSpec(msgspec.Struct, frozen=True, kw_only=True):
    """A model, its data, and its parameters with their priors and constraints.

    The fields are the keys of `settings` in a saved result, so each needs a default.
    """

    #: The name of the model; empty for a problem that is only a function.
    model: str = ""
    #: The names of the data sets, joined by "+".
    datasets: str = "data"
    #: The origin of the model and of each data set, by name.
    sources: dict[str, str] = {}
    #: Digests of the user's functions, and (name, digest) pairs of the user's files.
    model_code: str | None = None
    data_code: dict[str, str] = {}
    files: list[tuple[str, str]] = []

    # The values of the settings with the same names.
    prefact: str = ""
    sound_horizon: str = ""
    bin_edges: list[float] | None = None
    #: The redshifts between the bins of a binned model, whether default or set by the user.
    steps: list[float] = []
    massive_neutrinos: int = 1
    dataset_options: dict[str, dict[str, Any]] = {}
    #: For a forecast: the model that its data are centered on, and all its parameter values.
    fiducial_model: str = ""
    fiducial_values: dict[str, float] = {}
    allow_overlap: bool = False
    early_dark_energy: bool = False
    default_bounds: str = "default"
    #: How many samples of each result are recomputed without the emulator; None for no check.
    exact_samples: int | None = None

    # The parameters, by name.
    bounds: dict[str, list[float]] = {}
    reach: dict[str, list[float]] = {}
    periods: dict[str, float] = {}
    priors: dict[str, list[float]] = {}
    log_uniform: list[str] = []
    #: Gaussian priors on derived quantities, which count as data.
    derived_priors: dict[str, list[float]] = {}
    fixed: dict[str, float] = {}
    #: The names of the free and fixed parameters, in the order of a SimpleMC model.
    all_names: list[str] = []
    constraints: list[str] = []
    #: The text of the early dark energy constraint, if it was added automatically.
    early_rule: str | None = None
    #: Whether ω_b has the default prior, and whether that prior determines H0.
    default_baryon_prior: bool = False
    baryon_prior_measures_h: bool = False

    #: How each data set was read or cut, by its name.
    notes: dict[str, str] = {}

    # LaTeX, without dollar signs.
    labels: dict[str, str] = {}
    derived_labels: dict[str, str] = {}
    model_citation: str = ""
    citations: list[str] = []

    def replace(self, **changes: Any) -> ProblemSpec:
        return msgspec.structs.replace(self, **changes)

    def with_code_of(self, other: ProblemSpec) -> ProblemSpec:
        """Return a copy with the digests of the user's functions and modules from `other`."""
        has_tables_of_other = self._data_files == other._data_files
        return self.replace(
            model_code=other.model_code,
            data_code=other.data_code,
            files=other.files if has_tables_of_other else self.files,
        )

    @property
    def identity(self) -> bytes:
        """A key that is equal for problems with the same χ² and the same prior."""
        return self._encode_fields(*_LIKELIHOOD_FIELDS, *_PRIOR_FIELDS)

    def has_likelihood_of(self, other: ProblemSpec) -> bool:
        """Return whether `other` has the same model and data, regardless of the prior."""
        return self._encode_fields(*_LIKELIHOOD_FIELDS) == other._encode_fields(*_LIKELIHOOD_FIELDS)

    def has_model_of(self, other: ProblemSpec) -> bool:
        """Return whether `other` has the same model and the same free parameters."""
        return self._encode_fields(*_MODEL_FIELDS) == other._encode_fields(*_MODEL_FIELDS) and list(
            self.bounds
        ) == list(other.bounds)

    def has_data_of(self, other: ProblemSpec) -> bool:
        """Return whether χ² is comparable: `other` has the same data and distance calibration."""
        return (
            self._encode_fields(*_DATA_FIELDS) == other._encode_fields(*_DATA_FIELDS)
            and self._data_files == other._data_files
        )

    @property
    def title(self) -> str:
        """The model and data sets, and the default prior on ω_b if it determines H0."""
        prior = " + BBN prior on ω_b" if self.baryon_prior_measures_h else ""
        return f"{self.model or 'model'} on {self.datasets}{prior}"

    def get_label(self, name: str) -> str:
        """Return the LaTeX label of a parameter or derived quantity, or "" if it has none."""
        return (self.derived_labels | self.labels).get(name, "")

    def describe_bins_and_constraints(self) -> list[str]:
        """Return one sentence for the bin edges, if any, and one for each constraint."""
        reasons = {self.early_rule: ", so that dark energy is absent early on"}
        lines = [f"Constraint: {text}{reasons.get(text, '')}" for text in self.constraints]
        step_redshifts = ", ".join(f"{z:.3g}" for z in self.steps)
        return [f"The bins step at z = {step_redshifts}"] * bool(step_redshifts) + lines

    @property
    def _data_files(self) -> Sequence[tuple[str, str]]:
        """The (name, digest) pairs of the user's files that are not Python modules."""
        return [(name, digest) for name, digest in self.files if not name.endswith(".py")]

    def _encode_fields(self, *fields: str) -> bytes:
        """Return the values of `fields` as canonical JSON, for comparison."""
        return msgspec.json.encode([getattr(self, field) for field in fields], order="sorted")
