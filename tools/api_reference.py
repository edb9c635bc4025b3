"""Write docs/api.md from the docstrings of the public names.

python tools/api_reference.py [--check]
"""

import inspect
import re
import sys
from pathlib import Path

import simplemc_swarm as sw

PAGE = Path(__file__).parents[1] / "docs" / "api.md"
#: Each heading's names. A class is followed by those of its members that users call.
CONTENTS = {
    "Problems": [
        "load_problem",
        "load_cobaya",
        "define_model",
        "define_likelihood",
        "Problem: from_residuals from_chi2 chi2 chi2_parts derived predict constrained",
    ],
    "Analyses": [
        "fit",
        "sample",
        "bootstrap",
        "profile",
        "feldman_cousins",
        "significance",
        "mock_study",
        "leave_out",
        "tension",
        "minimize",
    ],
    "Results": [
        "Result: save quote quantities problem aic bic chi2_probability n_evaluations spec",
        "FitResult",
        "Quantity: interval",
        "SampleResult: column dic",
        "ProfileResult: interval interval_error contours scan",
        "SignificanceResult: sigma sigma_error asymptotic_sigma",
        "MockStudy: summary rdev prec",
        "LeaveOutResult: shifts",
        "TensionResult: sigma",
        "Measure: sigma mock_sigma mock_p_value",
    ],
    "Files, tables and figures": ["run", "load", "compare", "table", "Table: latex csv", "plot"],
    "With SimpleMC": [
        "register",
        "DriverMC: executer postprocess plot logLike",
        "PSO_optimizer: main",
        "PEOA_optimizer",
        "IMODE_optimizer",
        "GA_optimizer",
    ],
    "Errors": ["InputError", "FitError"],
}


#: Users are given these, and do not make them.
RECORDS = sw.Result | sw.Problem | sw.Quantity | sw.Measure | sw.Table | Exception


def convert_to_markdown(docstring):
    """Google-style sections become a bold title and a list."""
    text = re.sub(r"\n {8}", " ", docstring.replace("``", "`"))
    text = re.sub(r"^ {4}([*\w]+): ", r"- `\1`: ", text, flags=re.MULTILINE)
    text = re.sub(r"^Returns:\n {4}", "**Returns.** ", text, flags=re.MULTILINE)
    text = re.sub(r"^Args:$", "**Arguments**\n", text, flags=re.MULTILINE)
    text = re.sub(r"^(Attributes|Raises):$", r"**\1**\n", text, flags=re.MULTILINE)
    return text.replace("\n    ", " ")


def format_signature(name, target):
    """Return the name with its arguments and their defaults, if users call it."""
    is_record = inspect.isclass(target) and issubclass(target, RECORDS)
    if is_record or not callable(target):
        return name
    arguments = [
        argument.replace(annotation=inspect.Parameter.empty)
        for argument in inspect.signature(target).parameters.values()
        if argument.name != "self"
    ]
    return f"{name}{inspect.Signature(arguments)}"


def build_entry(level, name, target):
    call = format_signature(name, target)
    signature = f"    {call}\n\n" if call != name else ""
    return f"{'#' * level} {name}\n\n{signature}{convert_to_markdown(inspect.getdoc(target))}\n"


def build_page():
    parts = [
        "# API reference\n\nEvery name is in `import simplemc_swarm as sw`. "
        "d is the number of free parameters.\n"
        "`tools/api_reference.py` writes this page from the docstrings; "
        "[From Python](python.md) has examples.\n"
    ]
    for heading, lines in CONTENTS.items():
        parts.append(f"## {heading}\n")
        for name, *members in (line.replace(":", "").split() for line in lines):
            target = getattr(sw, name)
            parts.append(build_entry(3, name, target))
            parts += [
                build_entry(4, f"{name}.{member}", getattr(target, member)) for member in members
            ]
    return "\n".join(parts)


if __name__ == "__main__":
    if "--check" not in sys.argv:
        PAGE.write_text(build_page(), encoding="utf-8")
    elif PAGE.read_text(encoding="utf-8") != build_page():
        sys.exit("docs/api.md is out of date; run python tools/api_reference.py")
