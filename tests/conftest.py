import gc
import json
import multiprocessing
import os
import sys
from pathlib import Path

# The tests run in several processes, and NumPy reads this when it is imported.
os.environ.setdefault("OMP_NUM_THREADS", "1")
# Without bytecode, each command and worker that a test starts would compile the whole package.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)

import pytest
from hypothesis import settings

from simplemc_swarm.likelihoods.files.cache import CACHE_VARIABLE
from simplemc_swarm.likelihoods.files.releases import DATA_VARIABLE
from simplemc_swarm.parallel import pool
from simplemc_swarm.problems.simplemc import import_hook

ROOT = Path(__file__).parents[1]
REAL_SIMPLEMC = os.environ.get(import_hook.PATH_VARIABLE) and os.path.abspath(
    os.environ[import_hook.PATH_VARIABLE]
)

# As in the command: full collections of a heap that holds SciPy and Matplotlib are slow.
gc.set_threshold(100_000)

# As on Windows and macOS.
multiprocessing.set_start_method("spawn", force=True)

settings.register_profile("seeded", derandomize=True, database=None, deadline=None, max_examples=40)
settings.load_profile("seeded")

# Tests change the working directory, so a relative data directory must be fixed first.
if os.environ.get(DATA_VARIABLE):
    os.environ[DATA_VARIABLE] = str(Path(os.environ[DATA_VARIABLE]).resolve())


@pytest.fixture(autouse=True, scope="session")
def _isolated_cache(tmp_path_factory):
    os.environ[CACHE_VARIABLE] = str(tmp_path_factory.mktemp("cache"))


@pytest.fixture
def data_directory():
    """Return the directory of release files, or skip the test. Nothing is downloaded."""
    directory = os.environ.get(DATA_VARIABLE)
    if not directory or not Path(directory, "sn_data/Union3/lcparam_full.txt").is_file():
        pytest.skip(f"needs the Union3 release files in a directory named by {DATA_VARIABLE}")
    return Path(directory)


@pytest.fixture
def cmb_directory(data_directory):
    if not (data_directory / "cmb/plik_lite").is_dir():
        pytest.skip(f"needs the CMB's release files in a directory named by {DATA_VARIABLE}")
    return data_directory / "cmb"


@pytest.fixture
def cmb_points(cmb_directory):
    """Return parameter points with the χ² that CAMB and the published likelihoods give them."""
    path = cmb_directory.parents[1] / "reference" / "cmb_points.json"
    if not path.is_file():
        pytest.skip(f"needs {path.name} in a directory 'reference' beside the data")
    return json.loads(path.read_text(encoding="utf-8"))["points"]


@pytest.fixture
def temporary_working_directory(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path


@pytest.fixture
def disabled_rendering(monkeypatch):
    """Skip the rendering of figures, for tests that do not inspect the images."""
    from simplemc_swarm.output import plots

    monkeypatch.setattr(plots, "freeze_layout", lambda figure: None)
    monkeypatch.setattr(plots, "save_figure", lambda figure, stream, **_: stream.write(b"figure"))


@pytest.fixture
def eager_workers(monkeypatch):
    """Start worker processes regardless of the estimated run time."""
    monkeypatch.setattr(pool, "MIN_SECONDS_TO_START", 0)
    monkeypatch.setattr(pool, "MIN_SECONDS_TO_SEND", 0)


def _unload_simplemc():
    sys.meta_path[:] = [f for f in sys.meta_path if type(f).__module__ != import_hook.__name__]
    for name in [name for name in sys.modules if name.partition(".")[0] == "simplemc"]:
        del sys.modules[name]


@pytest.fixture(autouse=True)
def _unset_simplemc_path(monkeypatch):
    monkeypatch.delenv(import_hook.PATH_VARIABLE, raising=False)


@pytest.fixture
def no_simplemc():
    _unload_simplemc()
    yield
    _unload_simplemc()


@pytest.fixture
def fake_simplemc(no_simplemc, monkeypatch):
    """Select the minimal fake of SimpleMC."""
    monkeypatch.setenv(import_hook.PATH_VARIABLE, str(ROOT / "tests" / "fake_simplemc"))


@pytest.fixture(scope="module")
def real_simplemc():
    """Import the real SimpleMC once for a module of tests."""
    if not REAL_SIMPLEMC:
        pytest.skip(f"needs a SimpleMC checkout named by {import_hook.PATH_VARIABLE}")
    _unload_simplemc()
    import_hook.import_simplemc(REAL_SIMPLEMC)
    yield Path(REAL_SIMPLEMC)
    _unload_simplemc()
