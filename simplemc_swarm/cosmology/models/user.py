"""`define_model`: a model from the user's functions."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

from ...core.code_digest import compute_code_digest
from ...core.errors import InputError, require_type
from ...core.parameters import Parameter, ParameterOverride, declare_parameters
from ...core.vectorization import format_function_name, get_argument_names
from ..model import OK, OM, SHARED_PARAMETERS, USER_ORIGIN, Curve, Model
from .linear import WA, W
from .user_checks import check_names
from .user_equations import ModelBuilder
from .user_formulas import apply_formula
from .vector_parameters import VectorParameters

Function = Callable[..., Any]
#: The keywords of the functions that give the background explicitly.
_FORMULA_KEYWORDS = ("w", "density", "e_squared")
#: The keywords of the functions that define an equation for the background.
_EQUATION_KEYWORDS = ("potential", "interaction", "friedmann")


def define_model(
    name: str | None = None,
    *,
    w: Function | None = None,
    density: Function | None = None,
    e_squared: Function | None = None,
    potential: Function | None = None,
    interaction: Function | None = None,
    friedmann: Function | None = None,
    curve: Function | None = None,
    gravity: Function | None = None,
    derivative: Function | None = None,
    phi_start: float | str | None = None,
    phantom: bool = False,
    parameters: Mapping[str, ParameterOverride | Sequence[ParameterOverride]] | None = None,
    start: Mapping[str, float | Sequence[float]] | None = None,
    labels: Mapping[str, str | Sequence[str]] | None = None,
    breakpoints: Sequence[float | str] = (),
    curved: bool | None = None,
    standard_matter: bool = False,
    citation: str = "",
) -> Model | Curve:
    """Build a model from a function, whose arguments are matched by name.

    They are the redshift `z` or scale factor `a`, of shape (1, k) or (n, k); and the `parameters`
    and any of Om, Ok, h, Obh2, mnu (eV) and Nnu, each of shape (n, 1). The result must broadcast
    to (n, k), with NaN where a point is unphysical. Give one of the first seven functions; an
    `interaction` may be combined with a `w`, and `gravity` alone has the background of ΛCDM.

    Args:
        name: What results call the model; by default "Custom".
        w: Dark energy's equation of state.
        density: Dark energy's density, in any units. It is scaled to 1 today.
        e_squared: (H/H0)². Radiation is added, unless it takes the argument `radiation`, which is
            the part of E² in photons and neutrinos, (n, k).
        potential: V of a scalar field, in any units. It takes `phi`, (n, k), in reduced Planck
            units, and no redshift. E(0) = 1 sets its amplitude.
        interaction: Q in dρ_c/dt + 3Hρ_c = Q, in units of H0 and today's critical density. It may
            take `E`, `rho_de`, `rho_c`, and `rho_m` with the baryons, each (n, k). Dark energy has
            w = -1, unless there is a function or a parameter `w`.
        friedmann: Zero where `E2` = (H/H0)² solves the Friedmann equation for `rho`, the density of
            matter and radiation over today's critical one. It may take `rho0`, which is `rho`
            today, and `amplitude`, a constant that E(0) = 1 sets.
        curve: Any y(x), for a table of data. It takes `x`, (1, k), and its parameters.
        gravity: G_eff / G in the growth of structure. It may take `E2`, and that `amplitude`.
        derivative: dV/dφ. Without it, the potential is differentiated numerically.
        phi_start: Where the field is at rest in the early universe: a number, by default 0, or a
            parameter's name. With "tracking", it follows its tracker solution from small φ > 0.
        phantom: The field's kinetic energy is negative.
        parameters: By name, bounds ``(low, high)``, a fixed value, or bounds and a prior,
            ``"low, high, normal mean sigma"``. A list of these declares a vector: `c` is fitted as
            c0, c1, ..., and ``c[j]`` has shape (n, 1).
        start: Starting values by name; by default the middle of the bounds.
        labels: LaTeX by name.
        breakpoints: The redshifts, or names of parameters that are redshifts, at which the
            function has a step or a kink.
        curved: True frees Ok. False says that a term in (1+z)² is a fluid in flat space.
        standard_matter: Says that Om (1+z)³ is all the matter, conserved and under ordinary
            gravity, and that the rest of E² is smooth dark energy.
        citation: The paper that results should cite.

    Returns:
        A model for `load_problem`.

    Raises:
        InputError: If the function fails near the starting values, or would be misread.
    """
    require_type("parameters", parameters or {}, Mapping, "a dict of bounds by name")
    keywords, vectors = dict(locals()), VectorParameters(parameters)
    function_keywords = (*_FORMULA_KEYWORDS, *_EQUATION_KEYWORDS, "curve", "gravity", "derivative")
    functions = {
        key: vectors.wrap_function(keywords[key])
        for key in function_keywords
        if keywords[key] is not None
    }
    kind, known_parameters = (
        _get_model_kind(functions),
        () if curve else (*SHARED_PARAMETERS, W, WA),
    )
    user_parameters = declare_parameters(
        vectors.expand_vectors(parameters),
        known_parameters,
        vectors.expand_vectors(start),
        vectors.expand_vectors(labels),
    )
    model_breakpoints = (
        (breakpoints,) if isinstance(breakpoints, str | float | int) else tuple(breakpoints)
    )
    for entry in model_breakpoints:
        if isinstance(entry, str) and entry not in [p.name for p in user_parameters]:
            raise InputError(
                f"breakpoints: expected a redshift or a name in parameters, got '{entry}'"
            )
    if kind != "potential" and (derivative or phantom or phi_start is not None):
        raise InputError(
            f"derivative, phi_start and phantom need a potential, but the model has {kind}="
        )
    if kind in ("potential", "interaction") and model_breakpoints:
        raise InputError(
            f"a model with {kind}= must be smooth; expected no breakpoints, got {model_breakpoints}"
        )
    if kind == "curve":
        if model_breakpoints or curved is not None or standard_matter or gravity:
            raise InputError(
                "breakpoints, curved, standard_matter and gravity have no meaning for a curve"
            )
        function = functions[kind]
        return Curve(
            name or "Custom", function, user_parameters, citation, compute_code_digest(function)
        )
    for function in functions.values():
        check_names(function, user_parameters)
    model = _build_base_model(kind, functions[kind], user_parameters, curved, standard_matter)
    model = model._replace(name=name or "Custom", citation=citation, breakpoints=model_breakpoints)
    for key in functions.keys() & _FORMULA_KEYWORDS:
        model = apply_formula(
            model, key, functions[key], curved is not None, standard_matter, len(functions) > 1
        )
    if kind in _FORMULA_KEYWORDS and not gravity:
        return model
    builder = ModelBuilder(model)
    if kind == "potential":
        builder.add_field(functions[kind], functions.get("derivative"), phi_start or 0.0, phantom)
    elif kind == "interaction":
        builder.add_interaction(functions[kind], functions.get("w"))
    elif kind == "friedmann":
        builder.add_equation(functions[kind])
    if gravity:
        builder.add_gravity(functions["gravity"])
    return builder.finalize_model(
        has_known_growth=kind != "friedmann" or standard_matter or bool(gravity)
    )


def _get_model_kind(functions: Mapping[str, Function]) -> str:
    """Return the keyword of the function that determines the type of the model."""
    kinds = functions.keys() - {"gravity", "derivative"} or functions.keys() & {"gravity"}
    if kinds == {"interaction", "w"}:
        return "interaction"
    if len(kinds) != 1:
        raise InputError(
            f"define_model needs exactly one of "
            f"{', '.join(_FORMULA_KEYWORDS + _EQUATION_KEYWORDS)}, curve; "
            f"got {', '.join(sorted(kinds)) or 'none'}"
        )
    return kinds.pop()


def _build_base_model(
    kind: str,
    function: Function,
    user_parameters: Sequence[Parameter],
    curved: bool | None,
    standard_matter: bool,
) -> Model:
    """Build the model without its formulas: its parameters, and whether it has a matter term."""
    arguments = get_argument_names(function)
    has_matter = kind != "e_squared" or "Om" in arguments
    if curved and kind in ("e_squared", "friedmann") and "Ok" not in arguments:
        raise InputError(
            f"{format_function_name(function)} of a curved model needs the argument Ok"
        )
    if curved is False and "Ok" in arguments:
        raise InputError(
            f"{format_function_name(function)} takes the curvature Ok, but curved=False"
        )
    if not has_matter and (standard_matter or "radiation" in arguments):
        raise InputError(
            f"standard_matter and radiation need the argument Om in "
            f"{format_function_name(function)}"
        )
    implied_parameters = [OK] if curved or "Ok" in arguments else []
    if not has_matter:
        implied_parameters.append(OM.with_fixed_value())
    return Model(
        "",
        f"the user's {kind}",
        tuple({p.name: p for p in (*implied_parameters, *user_parameters)}.values()),
        origin=USER_ORIGIN,
        has_matter=has_matter,
        prefact="phy" if has_matter else "pre",
        radiation=has_matter,
    )
