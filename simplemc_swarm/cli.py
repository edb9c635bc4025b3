"""The command-line interface. It is the only module that prints or exits."""

import argparse
import atexit
import codecs
import gc
import io
import logging
import os
import sys
import time
import unicodedata
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from . import __version__
from .core.errors import FitError, InputError, match_name
from .parallel.mpi import mpi_executor

#: Seconds between progress lines if standard error is not a terminal.
_LOG_INTERVAL_SECONDS = 15.0
#: ASCII replacements for symbols that the output encoding lacks.
_ASCII_SYMBOLS = {
    "±": "+/-",
    "×": "x",
    "−": "-",
    "–": "-",
    "—": "-",
    "≤": "<=",
    "√": "sqrt",
    "†": "*",
}

#: The epilog of the help text.
_OTHER_COMMANDS = """other commands:
  simplemc-swarm init [FILE.ini]       write a starter INI file
  simplemc-swarm list [WHAT]           show the models, data sets and analyzers, with citations
  simplemc-swarm fetch [NAME ...]      download data sets ahead of time"""


def _build_parser(command: str) -> argparse.ArgumentParser:
    """Return the argument parser for `command`: "init", "list", "fetch", or "" to run a file."""
    parser = argparse.ArgumentParser(
        f"simplemc-swarm {command}".strip(), formatter_class=argparse.RawDescriptionHelpFormatter
    )
    add_argument = parser.add_argument
    if command == "list":
        add_argument("what", nargs="?", choices=("models", "datasets", "analyzers"))
    elif command == "fetch":
        add_argument("names", nargs="*", metavar="NAME", help="data sets; default: all")
        add_argument("--to", metavar="DIR", help="the datadir to fill; default: the user's cache")
    else:
        add_argument("ini", nargs="?", metavar="FILE.ini", help="default: baseConfig.ini")
    if not command:
        parser.description = "Fit a cosmological model as an INI file describes."
        parser.epilog = _OTHER_COMMANDS
        set_help = "override a key of the file; may be repeated"
        add_argument(
            "--set", action="append", default=[], metavar="SECTION.KEY=VALUE", help=set_help
        )
        add_argument("--version", action="version", version=f"%(prog)s {__version__}")
    return parser


def main(arguments: Sequence[str] | None = None, default_ini: str = "baseConfig.ini") -> int:
    """Run the command line, and return 0 on success, 1 if the run failed, or 2 for bad input."""
    tokens = list(sys.argv[1:] if arguments is None else arguments)
    command = tokens.pop(0) if tokens and tokens[0] in ("init", "list", "fetch") else ""
    options = _build_parser(command).parse_args(tokens)
    if "numpy" not in sys.modules:
        # The matrices are too small to offset the startup cost of BLAS threads.
        os.environ.setdefault("OMP_NUM_THREADS", "1")
        # With SciPy and Matplotlib loaded, garbage collections are slow and free little memory.
        # This includes the collection at exit.
        gc.set_threshold(100_000)
        atexit.register(gc.freeze)
    codecs.register_error("spell_out", _transliterate_to_ascii)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="spell_out")
    download_logger = logging.getLogger("simplemc_swarm.download")
    download_logger.handlers, download_logger.propagate = [_PROGRESS.reset_timer()], False
    download_logger.setLevel(logging.INFO)
    try:
        if command == "init":
            return _write_starter_ini(Path(options.ini or "baseConfig.ini"))
        if command == "list":
            return _print_catalog(options.what)
        if command == "fetch":
            return _fetch_datasets(options.names, options.to)
        if not options.ini and not Path(default_ini).exists():
            raise InputError(
                f"{default_ini} not found in the working directory; "
                "'simplemc-swarm init' writes one"
            )
        with mpi_executor() as (is_root, executor):
            return (
                _run_ini_file(options.ini or default_ini, options.set, executor) if is_root else 0
            )
    except (InputError, FitError, OSError) as error:
        print(f"error: {error}", file=sys.stderr)
        return 2 if isinstance(error, InputError) else 1
    except KeyboardInterrupt:
        print(
            "\ninterrupted; saved results are intact, and long runs resume if you run this again",
            file=sys.stderr,
        )
        return 130


def _transliterate_to_ascii(error: UnicodeError) -> tuple[str, int]:
    """Handle an encoding error by transliterating to ASCII, such as χ² to chi2 and σ to sigma."""
    assert isinstance(error, UnicodeEncodeError)
    replacements = []
    for character in unicodedata.normalize("NFKD", error.object[error.start : error.end]):
        name = unicodedata.name(character, "").replace("LAMDA", "LAMBDA")
        letter = name.split()[-1] if name.startswith("GREEK") else ""
        spelled = letter.title() if "CAPITAL" in name else letter.lower()
        replacements.append(
            character if character.isascii() else _ASCII_SYMBOLS.get(character, spelled or "?")
        )
    return "".join(replacements), error.end


def _write_starter_ini(path: Path) -> int:
    if path.exists():
        raise InputError(f"{path} already exists; specify another file name")
    with path.open("xb") as file:
        file.write(Path(__file__).with_name("starter.ini").read_bytes())
    print(f"Wrote {path}. Edit it, then run: simplemc-swarm {path}")
    return 0


def _print_catalog(category: str | None) -> int:
    from .list_command import build_list_tables
    from .output.terminal import build_text_table, create_console

    create_console().print(
        *(
            build_text_table(table)
            for key, table in build_list_tables().items()
            if category in (key, None)
        )
    )
    return 0


def _fetch_datasets(names: Sequence[str], directory: str | None) -> int:
    """Download the data sets `names`, or all if there are none, and return the exit status."""
    from .likelihoods.catalog import DATASETS
    from .likelihoods.files.downloads import Downloader
    from .likelihoods.files.releases import fetch_release_file

    dataset_names = " ".join(names).replace("+", " ").replace(",", " ").split()
    datasets = [
        DATASETS[match_name(name, DATASETS, "data set")] for name in dataset_names or DATASETS
    ]
    failure_count, downloader = 0, Downloader()
    for file in dict.fromkeys(file for entry in datasets for file in entry.files):
        try:
            path = fetch_release_file(file, directory, downloader)
            _PROGRESS.clear_line()
            print(path, flush=True)
        except InputError as error:
            _PROGRESS.clear_line()
            print(f"error: {error}", file=sys.stderr)
            failure_count += 1
    if not any(entry.files for entry in datasets):
        print("These data are built in; there is nothing to download.")
    return 1 if failure_count else 0


class _ProgressHandler(logging.Handler):
    """Rate-limited progress on standard error. In a terminal, each line replaces the last."""

    def reset_timer(self) -> _ProgressHandler:
        """Reset the timer and detect whether standard error is a terminal; return this handler."""
        self._is_terminal, self._has_visible_line = sys.stderr.isatty(), False
        self._next_print_time = time.monotonic() + (
            1 if self._is_terminal else _LOG_INTERVAL_SECONDS
        )
        return self

    def emit(self, record: logging.LogRecord) -> None:
        if record.levelno >= logging.WARNING:
            self._next_print_time = (
                time.monotonic()
            )  # A retry delay follows, so this must not be throttled.
        self("downloading", record.getMessage())

    def __call__(self, name: str, text: str) -> None:
        if time.monotonic() >= self._next_print_time:
            self._next_print_time = time.monotonic() + (
                0.2 if self._is_terminal else _LOG_INTERVAL_SECONDS
            )
            self.clear_line()
            print(
                f"{name}: {text}",
                end="" if self._is_terminal else "\n",
                file=sys.stderr,
                flush=True,
            )
            self._has_visible_line = self._is_terminal

    def clear_line(self) -> None:
        if self._has_visible_line:
            print("\r\x1b[K", end="", file=sys.stderr, flush=True)
        self._has_visible_line = False


_PROGRESS = _ProgressHandler()


def _run_ini_file(ini_path: str, overrides: Sequence[str], executor: Any) -> int:
    """Run an INI file, print its results, and return the exit status."""
    from .core.problem import Problem
    from .driver.analysis import FinishedAnalysis
    from .driver.runner import Listener, run
    from .output import terminal

    console, progress = terminal.create_console(), _PROGRESS

    def print_result(problem: Problem, finished: FinishedAnalysis) -> None:
        progress.clear_line()
        console.print(terminal.render_result(problem, finished.result))

    outcome = run(ini_path, overrides, Listener(print_result, progress), executor)
    progress.clear_line()
    if outcome.groups:
        console.print(terminal.render_comparison(outcome.groups, outcome.tables))
    lines = [*outcome.notes, "Saved:", *(f"  {path}" for path in outcome.main_files)]
    if other_file_count := len(outcome.files) - len(outcome.main_files):
        lines.append(f"  and {other_file_count} more in {outcome.files[0].parent}")
    for line in lines:
        console.print(line, soft_wrap=True)
    for name, reason in outcome.failures.items():
        print(f"error: {name} failed: {reason}", file=sys.stderr)
    if outcome.show_figures:
        from .output.plots import show_images

        show_images([path for path in outcome.files if path.suffix == ".png"])
    return 1 if outcome.failures else 0
