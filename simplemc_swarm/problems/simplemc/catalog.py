"""The names that SimpleMC a268fe5 knows, and the faults known in them."""

from collections.abc import Iterable
from typing import Any

from ...likelihoods.model_assumptions import STANDARD_RADIATION

#: The fault of models with a free N_eff.
_NEFF_FAULT = "r_d ignores the fitting formula for N_eff that the model asks for"
#: The fault of models whose E² can be negative.
_NEGATIVE_E2_FAULT = "E² is negative in much of the default bounds"
#: The fault of the decaying models.
_DECAY_FAULT = (
    "it takes up to seconds for each point, and its solver fails for fast decays, which we reject"
)
#: The fault of the scalar-field models.
_FIELD_FAULT = "E(0) is off by up to 1.6%, and its loose solver makes χ² noisy"

#: The known fault of each model, by name; "" if it has none.
MODELS = {
    **dict.fromkeys(("LCDM", "LCDMmasslessnu", "nuLCDM", "noradLCDM", "oLCDM", "nuoLCDM"), ""),
    **dict.fromkeys(("wCDM", "nuwCDM", "waCDM", "owCDM", "owaCDM", "EarlyDE", "SlowRDE"), ""),
    **dict.fromkeys(("NeffLCDM", "NumuLCDM"), _NEFF_FAULT),
    **dict.fromkeys(
        ("PolyCDM", "fPolyCDM", "PolyOk", "PolyOkc", "PolyOkf", "TLight"), _NEGATIVE_E2_FAULT
    ),
    **dict.fromkeys(("Decay", "Decay01", "Decay05", "DecayFrac"), _DECAY_FAULT),
    **dict.fromkeys(("Quintess", "Phantom", "Quintom", "Quintom_couple"), _FIELD_FAULT),
    **dict.fromkeys(("Rotation", "simple", "simple_cosmo"), ""),
    "JordiCDM": "it exits when a redshift equals zb exactly",
    "WeirdCDM": "E(0) is off by up to 0.34",
    "EarlyDE_rd_DE": "only BAO data rescale r_d, so χ² depends on the order of the data sets",
    "Anisotropic": "E²(0) exceeds 1 by the neutrino density",
    "Grad_Ok": "E²(0) falls short of 1 by the neutrino density, and a negative E² is made positive",
    "DGP": "it silently becomes matter alone where Ωcb + Oq ≤ 1",
    "Recon": "its amplitudes have no effect",
    "Tanh": "w(z) is not integrated, so the dark-energy density is wrong",
    "Binned": "every update raises an error",
    "Chaplygin_s": "it fails above z = 3, and r_d uses Om = 0.3038",
    "HDE_node1": "it jumps to ΛCDM above z = 2.5",
    "CPantheon": "it lacks the methods that likelihoods call",
}

#: The fault of data sets with a constant added to their covariance.
_OFFSET_FAULT = "9 is added to every covariance element, a spurious offset that inflates the errors"
#: The fault of supernova data sets with interpolated moduli.
_SPLINE_FAULT = "its moduli are splined on a coarse grid, with errors up to 0.1 mag at z = 0.01"
#: The fault of data sets that include 6dFGS.
_CAPPED_CHI2_FAULT = "the χ² of 6dFGS is capped at 4"
#: The fault of data sets that include eBOSS.
_EBOSS_FAULT = "the error of eBOSS, 17 Mpc, looks far too small, and its χ² is capped at 4"

#: The known fault of each data set, by name; "" if it has none.
DATASETS = {
    **dict.fromkeys(("DESI", "DR16BAO", "HD"), _OFFSET_FAULT),
    **dict.fromkeys(("Pantheon", "BPantheon", "PantheonPlus", "DESY5"), _SPLINE_FAULT),
    **dict.fromkeys(("6dFGS", "GBAO11", "BBAO", "GBAOx10"), _CAPPED_CHI2_FAULT),
    **dict.fromkeys(("CMASS", "LaBAO", "LxBAO", "LBAO", "LBAO11", "MGS", "GBAO_no6dF"), ""),
    **dict.fromkeys(
        ("PLK", "PLK15", "PLK18", "PLKW", "WMAP9", "PlRd", "WRd", "PlDa", "PlRdx10"), ""
    ),
    **dict.fromkeys(
        ("SN", "SNx10", "UnionSN", "Union3", "JLA", "HD23", "RiessH0", "RiessH0_21"), ""
    ),
    **dict.fromkeys(("BBN", "RC", "dline", "generic"), ""),
    "eBOSS": _EBOSS_FAULT,
    "CBAO": f"for DR12, {_OFFSET_FAULT}; {_EBOSS_FAULT}",
    "SL": f"{_OFFSET_FAULT}, and curvature is ignored",
    "fs8": f"{_OFFSET_FAULT}; growth is right only for a cosmological constant, else up to 50% off",
}

#: The surveys of each data set, named as in the native catalog, to detect shared objects.
SURVEYS = {
    "DESI": "DESI SDSS",
    **dict.fromkeys(("DR16BAO", "GBAO_no6dF"), "SDSS"),
    **dict.fromkeys(("BBAO", "GBAO11", "GBAOx10", "CBAO"), "SDSS 6dFGS"),
    **dict.fromkeys(("PLK", "PLK15", "PLK18", "PLKW", "WMAP9"), "CMB"),
    **dict.fromkeys(("HD", "HD23"), "chronometers"),
    **dict.fromkeys(("RiessH0", "RiessH0_21"), "SH0ES"),
    "6dFGS": "6dFGS",
    "fs8": "growth",
    **dict.fromkeys(("SN", "SNx10", "UnionSN", "Union3", "JLA", "DESY5"), "supernovae"),
    **dict.fromkeys(("Pantheon", "BPantheon", "PantheonPlus"), "supernovae"),
}
#: Data sets to whose covariance SimpleMC adds 9.
DATASETS_WITH_OFFSET = (
    "DESI",
    "DR16BAO",
    "HD",
    "SL",
    "fs8",
    "SN",
    "UnionSN",
    "Union3",
    "BPantheon",
)
#: Data sets that measure ω_b, and so replace the default prior on it.
BARYON_DATA = ("BBN", "PLK", "PLK15", "PLK18", "PLKW", "WMAP9", "PlRd", "WRd", "PlDa", "PlRdx10")
#: Data sets that read h or r_d themselves, which prefact = pre would silently freeze.
NEED_PHYSICAL_SCALE = (*BARYON_DATA, "HD", "HD23", "RiessH0", "RiessH0_21")

#: The assumptions of SimpleMC's compressed priors, by data set.
SCOPES = {
    **dict.fromkeys(BARYON_DATA, (STANDARD_RADIATION,)),
    "BBN": (STANDARD_RADIATION._replace(advice="our own BBN holds for any N_eff"),),
}
#: Model classes that solve differential equations for every point, at late times only.
ODE_MODEL_CLASSES = ("DecayLCDMCosmology", "QuintomCosmology", "PhiCosmology")

#: The fault of models that use SimpleMC's fitting formula for r_d.
_SOUND_HORIZON_FAULT = (
    "r_d comes from a power law that is fed Ωcb in place of Om; it is 0.1% high at Planck's "
    "cosmology, which lowers h by 0.0015 with DESI and by 0.004 (0.5σ) with PLK18"
)
#: The warning for BBN data combined with the model's built-in prior.
DOUBLE_BARYON_FAULT = "BBN and the model's own prior both constrain Obh2, so it is counted twice"


#: SimpleMC's names for its likelihoods, where they differ from those of the data sets.
DATASET_BY_LIKELIHOOD_NAME = {"DESIBAO": "DESI", "SixdFGS": "6dFGS"}


def _format_faults(faults: dict[str, str | None]) -> list[str]:
    return [f"known fault of SimpleMC's {name}: {fault}" for name, fault in faults.items() if fault]


def describe_dataset_faults(names: Iterable[str]) -> list[str]:
    """Return a warning for each data set in `names` that has a known fault."""
    return _format_faults({name: DATASETS.get(name) for name in names})


def describe_model_faults(name: str | None, theory: Any) -> list[str]:
    """Return warnings for the model `name`, and for the r_d formula if `theory` uses it."""
    uses_formula = getattr(theory, "rd_approx", None) == "Brieden" and not theory.varyPrefactor
    model_fault = {name: MODELS.get(name)} if name else {}
    return _format_faults(
        model_fault | {"sound horizon": _SOUND_HORIZON_FAULT if uses_formula else None}
    )
