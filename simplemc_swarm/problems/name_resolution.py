"""Resolve the names of models and data sets in the catalogs, the user's files, or SimpleMC."""

import os
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cached_property
from itertools import combinations
from pathlib import Path
from types import ModuleType
from typing import Any

from ..core.errors import InputError, match_name, require_type
from ..core.storage import expand_user_path
from ..cosmology import catalog as models
from ..cosmology.model import Curve, Model
from ..likelihoods.catalog import DATASETS, DataSet
from ..likelihoods.files.columns import CURVE
from ..likelihoods.user.function_likelihood import define_likelihood
from ..likelihoods.user.table_dataset import define_table_dataset
from .forecast import build_forecast_dataset
from .simplemc import catalog as simplemc_catalog
from .simplemc import factories, import_hook

#: A name with this prefix is looked up only in SimpleMC.
_SIMPLEMC_PREFIX = "simplemc:"
#: The keys of each [dataset NAME] section, by the name of the data set.
DataSetOptions = Mapping[str, Mapping[str, Any]]


def is_file_reference(entry: Any) -> bool:
    """Return whether `entry` is a string of the form ``file.py:name``."""
    return isinstance(entry, str) and ".py:" in entry


def split_datasets(datasets: Any) -> list[Any]:
    """Return the entries of ``A+B``, or of a list of names and likelihoods."""
    if not callable(datasets):
        require_type("datasets", datasets, Iterable, "names or likelihoods")
    is_single = isinstance(datasets, str | DataSet) or callable(datasets)
    entries = [
        item
        for entry in ([datasets] if is_single else datasets)
        for item in (map(str.strip, entry.split("+")) if isinstance(entry, str) else [entry])
    ]
    if not entries or not all(entries):
        raise InputError(f"a data set's name is missing in '{datasets}'")
    return entries


class NameResolver:
    """A resolver of the names of models and data sets.

    Args:
        backend: ``auto`` (built-in names first), ``native`` or ``simplemc``.
        simplemc_path: SimpleMC's directory, or None for the default.
    """

    def __init__(self, backend: str, simplemc_path: str | os.PathLike[str] | None) -> None:
        self._backend, self._simplemc_path = backend, simplemc_path
        #: The user's Python files that have been run.
        self.modules: dict[Path, ModuleType] = {}

    @cached_property
    def runbase(self) -> ModuleType:
        """SimpleMC's module `runbase`, which is imported on first use."""
        if self._backend == "native":
            raise import_hook.SimpleMCNotFoundError("backend = native rules SimpleMC out")
        return import_hook.import_simplemc(self._simplemc_path)

    def load_from_file(self, text: str) -> tuple[str, Any]:
        """Return the name and the object of ``file.py:name``. A class is instantiated."""
        file, _, name = (part.strip() for part in text.rpartition(":"))
        path = expand_user_path(file).resolve()
        if not path.is_file():
            raise InputError(f"there is no file {path}")
        if path not in self.modules:
            if for_simplemc := factories.imports_simplemc(path):
                _ = self.runbase
            self.modules[path] = factories.run_file(path, for_simplemc=for_simplemc)
        return name, factories.resolve_object(self.modules[path], name)

    def resolve_model(
        self, reference: Any, bin_edges: Sequence[float] | None, custom_keywords: dict[str, Any]
    ) -> tuple[str, Any, str]:
        """Resolve a model.

        Args:
            reference: A name, ``file.py:name``, or a model object.
            bin_edges: The edges of a binned model.
            custom_keywords: The keywords of SimpleMC's models simple and simple_cosmo.

        Returns:
            The model's name; a `Model`, a `Curve` or a SimpleMC model; and its origin.
        """
        if is_file_reference(reference):
            name, model = self.load_from_file(reference)
        elif isinstance(reference, str):
            name, may_be_native = self._normalize_name(
                reference, (*simplemc_catalog.MODELS, *models.MODEL_NAMES)
            )
            model = models.find_model(name, bin_edges) if may_be_native else None
            if model is None:
                with self._translate_simplemc_errors(
                    name, "model", models.MODEL_NAMES, simplemc_catalog.MODELS
                ):
                    theory = factories.create_model(self.runbase, name, **custom_keywords)
                # The prefix distinguishes it from the built-in model of that name.
                return _SIMPLEMC_PREFIX + name if ":" in reference else name, theory, "SimpleMC"
            name = model.name
        else:
            model = reference
            name = (
                reference.name if isinstance(reference, Model | Curve) else type(reference).__name__
            )
        if unused_keys := [key for key, value in custom_keywords.items() if value]:
            raise InputError(
                f"{unused_keys[0]} is for SimpleMC's simple and simple_cosmo, not {name}"
            )
        if isinstance(model, Model | Curve):
            return name, model._replace(name=name), model.origin
        factories.check_model(model)
        return name, model, "the user's SimpleMC model"

    def resolve_datasets(
        self, datasets: Any, model: Any, options: DataSetOptions, allow_overlap: bool
    ) -> dict[str, Any]:
        """Return a `DataSet` or a SimpleMC likelihood by name, after checking for overlaps."""
        resolved = [
            self._resolve_dataset(item, model, options) for item in split_datasets(datasets)
        ]
        if reserved_names := [name for name, _ in resolved if name.startswith("prior_")]:
            raise InputError(
                f"{reserved_names[0]}: names that start with prior_ are reserved for priors"
            )
        surveys = [
            (
                name,
                set((entry.surveys if entry else simplemc_catalog.SURVEYS.get(name, "")).split()),
            )
            for name, entry in resolved
        ]
        for (first, first_surveys), (second, second_surveys) in combinations(surveys, 2):
            if first.lower() == second.lower():
                raise InputError(f"{first} is listed twice")
            if first_surveys & second_surveys and not allow_overlap:
                raise InputError(
                    f"{first} and {second} share objects, so together they would count the same "
                    "data twice; use one of them, or set allow_overlap = True"
                )
        generic_options = {"fn": CURVE, **options.get("generic", {})}
        return {
            name: entry or self._load_simplemc_dataset(name, generic_options)
            for name, entry in resolved
        }

    def _load_simplemc_dataset(self, name: str, generic_options: dict[str, Any]) -> Any:
        with self._translate_simplemc_errors(name, "data set", DATASETS, simplemc_catalog.DATASETS):
            return factories.create_likelihood(self.runbase, name, **generic_options)

    def _resolve_dataset(
        self, reference: Any, model: Any, options: DataSetOptions
    ) -> tuple[str, DataSet | None]:
        """Return the name and the `DataSet` of an entry, or None if it must come from SimpleMC."""
        if not isinstance(reference, str) or is_file_reference(reference):
            name, definition = (
                self.load_from_file(reference)
                if is_file_reference(reference)
                else (None, reference)
            )
            entry = (
                definition
                if isinstance(definition, DataSet)
                else define_likelihood(chi2=definition)
            )
            return name or entry.name, entry
        name, may_be_native = self._normalize_name(
            reference, (*simplemc_catalog.DATASETS, *DATASETS)
        )
        if may_be_native and name in DATASETS:
            return name, DATASETS[name]
        keys = options.get(name.lower(), {})
        if "forecast" in keys:
            return name, build_forecast_dataset(name)
        if name == "generic":
            needs_simplemc = hasattr(model, "genericModel") and keys.get("fn", CURVE) == CURVE
            if needs_simplemc or not may_be_native:
                return name, None
        elif "path_to_data" not in keys:
            return name, None

        def find_curve(fn: str) -> Any:
            """Return the function that the key `fn` refers to, or else the model's curve."""
            if is_file_reference(fn):
                _, function = self.load_from_file(fn)
                return function
            if isinstance(model, Curve):
                return model.function
            raise InputError(
                "fn: expected h, distance_mod, fs8, bao or file.py:name, to specify the quantity "
                f"in the table; got '{fn}'"
            )

        curve_parameters = model.parameters if isinstance(model, Curve) else ()
        return name, define_table_dataset(name, find_curve, curve_parameters)

    def _normalize_name(self, text: str, known_names: Collection[str]) -> tuple[str, bool]:
        """Return the canonical spelling of a name, and whether it may be a built-in one."""
        text = text.strip()
        has_prefix = text.lower().startswith(_SIMPLEMC_PREFIX)
        text = text[len(_SIMPLEMC_PREFIX) :].strip() if has_prefix else text
        name = {name.lower(): name for name in known_names}.get(text.lower(), text)
        return name, not has_prefix and self._backend != "simplemc"

    @contextmanager
    def _translate_simplemc_errors(
        self, name: str, kind: str, native_names: Collection[str], simplemc_names: Collection[str]
    ) -> Iterator[None]:
        """Convert a failed lookup in SimpleMC to an `InputError` that names the cause.

        SimpleMC is queried even for an unknown name, since users add models and data sets to it.
        """
        try:
            yield
        except (import_hook.SimpleMCNotFoundError, factories.UnknownNameError) as error:
            if name not in simplemc_names and name not in native_names:
                match_name(
                    name,
                    native_names if self._backend == "native" else [*native_names, *simplemc_names],
                    kind,
                )
            if isinstance(error, import_hook.SimpleMCNotFoundError):
                raise InputError(
                    f"the {kind} {name} must come from SimpleMC, but {error}"
                ) from None
            if name in simplemc_names:
                raise
            raise InputError(
                f"SimpleMC has no {kind} {name}; the built-in one needs backend = auto"
            ) from None
