"""Isolate the modules that a user's Python file imports from its own directory.

`sys.modules` has one entry for each name, so two directories could not both provide ``settings``.
Each directory therefore becomes a package with a unique name, and import statements that name a
sibling are compiled to import from that package. Since the name is in the bytecode, this also holds
for imports inside functions, and for functions that are pickled to a worker.
"""

import ast
import hashlib
import itertools
import re
import sys
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from importlib import import_module
from importlib.abc import Loader, MetaPathFinder
from importlib.machinery import (
    BuiltinImporter,
    FrozenImporter,
    ModuleSpec,
    PathFinder,
    SourceFileLoader,
)
from importlib.util import module_from_spec
from pathlib import Path
from types import CodeType, ModuleType

#: Matches what `_ImportRewriter` puts before the name of a sibling module.
SIBLING_PREFIX = re.compile(r"^simplemc_swarm_user_[0-9a-f]{12}_v\d+\.")
#: These packages have process-wide state, so a copy beside the user's file never replaces them.
_RESERVED_NAMES = ("simplemc", "simplemc_swarm")
#: The installed packages by name. One that an edit has superseded stays, for problems that use it.
_packages: dict[str, SiblingPackage] = {}


class SiblingPackage(MetaPathFinder):
    """The package that holds the modules of one directory, and their finder.

    Args:
        name: The name of the package in `sys.modules`.
        directory: The absolute path of the directory.

    Attributes:
        sources: The source of each executed file, by path. A worker compiles these, so that it
            agrees with its parent even if a file has been edited since.
    """

    def __init__(self, name: str, directory: Path) -> None:
        self.name, self.directory = name, directory
        self.sources: dict[str, bytes] = {}

    def install_package(self) -> None:
        """Make the package importable in this process, in place of any with the same name."""
        if previous := _packages.get(self.name):
            sys.meta_path.remove(previous)
            for name in previous.get_modules():
                del sys.modules[name]
        spec = ModuleSpec(self.name, None, is_package=True)
        spec.submodule_search_locations = [str(self.directory)]
        sys.modules[self.name] = module_from_spec(spec)
        sys.meta_path.insert(0, self)
        _packages[self.name] = self

    def get_modules(self) -> dict[str, ModuleType]:
        """Return the imported modules of the package, by their qualified names."""
        prefix = f"{self.name}."
        return {name: item for name, item in sys.modules.copy().items() if name.startswith(prefix)}

    def is_up_to_date(self) -> bool:
        """Return whether every executed file still has the source that was executed."""
        with suppress(OSError):
            return all(Path(path).read_bytes() == text for path, text in self.sources.items())
        return False

    def is_sibling(self, module_name: str, importer_path: str) -> bool:
        """Return whether an import in the file `importer_path` refers to this directory.

        The precedence is that of a script, except that a file does not shadow a library for itself.
        """
        name = module_name.partition(".")[0]
        if (
            name in _RESERVED_NAMES
            or BuiltinImporter.find_spec(name)
            or FrozenImporter.find_spec(name)
        ):
            return False
        spec = PathFinder.find_spec(name, [str(self.directory)])
        if spec is None:
            return False
        if spec.origin is None or spec.origin == importer_path != self._get_init_path(name):
            # A directory without __init__.py also ranks below every regular module (PEP 420).
            return not _has_regular_module(name)
        # The program may have imported this very file and set its attributes, so it is shared.
        imported = sys.modules.get(name)
        imported_path = getattr(imported, "__file__", None)
        if imported and imported_path and imported.__name__ == name:
            return Path(imported_path).resolve() != Path(spec.origin).resolve()
        return True

    def _get_init_path(self, name: str) -> str:
        return str(self.directory / name / "__init__.py")

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        if not fullname.startswith(f"{self.name}."):
            return None
        spec = PathFinder.find_spec(fullname, path)
        if spec and spec.origin and isinstance(spec.loader, SourceFileLoader):
            spec.loader = UserFileLoader(fullname, spec.origin, self.name)
        return spec


def load_sibling_package(directory: Path) -> SiblingPackage:
    """Return the package of an absolute `directory`; a new one if an executed file was edited."""
    PathFinder.invalidate_caches()
    digest = hashlib.sha256(bytes(directory)).hexdigest()[:12]
    names = (f"simplemc_swarm_user_{digest}_v{version}" for version in itertools.count(1))
    name = next(name for name in names if name not in _packages or _packages[name].is_up_to_date())
    if name not in _packages:
        SiblingPackage(name, directory).install_package()
    return _packages[name]


def get_sibling_packages() -> list[SiblingPackage]:
    """Return every package that is installed in this process."""
    return list(_packages.values())


def _has_regular_module(name: str) -> bool:
    """Return whether the standard import system finds `name`, other than as a namespace package."""
    finders = (finder for finder in sys.meta_path if not isinstance(finder, _AliasImporter))
    specs = (finder.find_spec(name, None) for finder in finders)
    return any(spec and spec.origin for spec in specs)


class UserFileLoader(SourceFileLoader):
    """Compiles a user's file with its sibling imports redirected. It uses no bytecode cache.

    Args:
        fullname: The name of the module.
        path: The path of its file.
        package_name: The name of the `SiblingPackage` that provides its siblings.
    """

    def __init__(self, fullname: str, path: str, package_name: str) -> None:
        super().__init__(fullname, path)
        self._package_name = package_name

    def get_code(self, fullname: str) -> CodeType:
        package = _packages[self._package_name]
        if self.path not in package.sources:
            package.sources[self.path] = Path(self.path).read_bytes()
        source = package.sources[self.path]
        tree = _ImportRewriter(package, self.path).visit(ast.parse(source, self.path))
        return compile(ast.fix_missing_locations(tree), self.path, "exec", dont_inherit=True)

    def exec_module(self, module: ModuleType) -> None:
        with _AliasImporter(_packages[self._package_name], self.path).activate_aliases():
            super().exec_module(module)


class _ImportRewriter(ast.NodeTransformer):
    """Prefixes the name of the package to each import of a sibling, and keeps the bound names."""

    def __init__(self, package: SiblingPackage, importer_path: str) -> None:
        self._package, self._importer_path = package, importer_path

    def visit_ImportFrom(self, node: ast.ImportFrom) -> ast.ImportFrom:
        is_absolute = node.level == 0
        if is_absolute and self._package.is_sibling(node.module or "", self._importer_path):
            node.module = f"{self._package.name}.{node.module}"
        return node

    def visit_Import(self, node: ast.Import) -> ast.Import:
        node.names = [rewritten for alias in node.names for rewritten in self._rewrite_alias(alias)]
        return node

    def _rewrite_alias(self, alias: ast.alias) -> Iterator[ast.alias]:
        if not self._package.is_sibling(alias.name, self._importer_path):
            yield alias
            return
        top_name = alias.name.partition(".")[0]
        yield ast.alias(f"{self._package.name}.{alias.name}", alias.asname or top_name)
        if not alias.asname and alias.name != top_name:
            # ``import a.b`` imports a.b, but binds a.
            yield ast.alias(f"{self._package.name}.{top_name}", top_name)


class _AliasImporter(MetaPathFinder, Loader):
    """Resolves a sibling's plain name, which `importlib.import_module` and `pickle.load` use."""

    def __init__(self, package: SiblingPackage, importer_path: str) -> None:
        self._package, self._importer_path = package, importer_path
        self._aliases: list[str] = []

    @contextmanager
    def activate_aliases(self) -> Iterator[None]:
        """Provide the aliases within the block only, since they are process-wide."""
        sys.meta_path.insert(0, self)
        try:
            yield
        finally:
            sys.meta_path.remove(self)
            for name in self._aliases:
                sys.modules.pop(name, None)

    def find_spec(
        self, fullname: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        parent_name = fullname.rpartition(".")[0]
        if parent_name:
            parent = sys.modules.get(parent_name)
            is_alias = getattr(parent, "__name__", "") == f"{self._package.name}.{parent_name}"
        else:
            # A library that is imported meanwhile must get the standard library's modules.
            is_alias = fullname not in sys.stdlib_module_names and self._package.is_sibling(
                fullname, self._importer_path
            )
        return ModuleSpec(fullname, self) if is_alias else None

    def exec_module(self, module: ModuleType) -> None:
        sys.modules[module.__name__] = import_module(f"{self._package.name}.{module.__name__}")
        self._aliases.append(module.__name__)
