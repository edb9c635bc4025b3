"""Output paths under Windows' length limit, and the permissions of staged files."""

import errno
import os
from pathlib import Path

import pytest

import simplemc_swarm as sw
from simplemc_swarm.core.storage import write_atomically
from simplemc_swarm.output.folder import Folder, text_writer

pytestmark = pytest.mark.usefixtures("temporary_working_directory")

#: MAX_PATH without its terminator, less a typical working directory.
MAX_RELATIVE_LENGTH = 259 - len("C:\\Users\\username\\Documents\\project\\")
SUFFIX = "_reconstruction.png"
MAX_STEM_LENGTH = MAX_RELATIVE_LENGTH - len(f"chains/{SUFFIX}")


@pytest.fixture
def output_directory(monkeypatch):
    """Return an output directory in which a path beyond Windows' limit cannot be created."""

    def limit_length(method):
        def call_with_length_limit(path, *arguments, **keywords):
            paths = [argument for argument in (path, *arguments) if isinstance(argument, Path)]
            if max(len(str(argument)) for argument in paths) > MAX_RELATIVE_LENGTH:
                raise OSError(errno.ENOENT, "No such file or directory")
            return method(path, *arguments, **keywords)

        return call_with_length_limit

    for name in ("touch", "open", "replace", "mkdir"):
        monkeypatch.setattr(Path, name, limit_length(getattr(Path, name)))
    return Folder(Path("chains"), None)


def save_result(output_directory, stem, content=""):
    output_directory.check([stem])
    return output_directory.publish(stem, {SUFFIX: text_writer(content)})


def test_archive_paths_of_long_stem_fit_length_limit(output_directory):
    for content in "abc":
        save_result(output_directory, "s" * 170, content)
    assert sorted(path.read_text() for path in Path("chains").rglob("*.png")) == list("abc")


def test_overlong_path_is_rejected_before_computation(output_directory):
    with pytest.raises(sw.InputError, match="at most 259 characters"):
        output_directory.check(["s" * (MAX_STEM_LENGTH + 1)])
    (path,) = save_result(output_directory, "s" * MAX_STEM_LENGTH).paths
    # A second run would have to archive it under a longer path.
    with pytest.raises(sw.InputError, match="shorten chainsdir"):
        output_directory.check(["s" * MAX_STEM_LENGTH])
    assert set(os.listdir("chains")) - {".lock"} == {path.name}


def test_overlong_file_name_raises_input_error():
    with pytest.raises(sw.InputError, match="names have up to 319 characters"):
        Folder(Path("chains"), None).check(["s" * 300])


def test_staging_directory_is_not_owner_only(monkeypatch):
    """On Windows, mode 0o700 is an ACL that a file keeps after it is moved."""
    modes, create_directory = set(), os.mkdir

    def record_mode(path, mode=0o777):
        modes.add(mode)
        create_directory(path, mode)

    monkeypatch.setattr(os, "mkdir", record_mode)
    save_result(Folder(Path("chains"), None), "stem")
    with write_atomically(Path("data/table.txt")) as staged_path:
        staged_path.write_text("1")
    assert modes == {0o777}
    assert os.listdir("data") == ["table.txt"]
