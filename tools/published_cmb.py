"""Print the published results of the full CMB beside ours, for docs/cmb.md. It needs the data."""

from typing import NamedTuple

import numpy as np

import simplemc_swarm as sw

#: What DESI calls the CMB.
CMB = "PlanckSpectra+ACTLensing"
DESI = f"DESI_DR2+{CMB}"
THREE = {"massive_neutrinos": 3}
#: DESI's prior on wa.
CPL = {"parameters": {"wa": (-3, 2)}}
PLANCK, DESI_BAO, DESI_NEUTRINOS = "1807.06209", "2503.14738", "2503.14744"


class Published(NamedTuple):
    """`values` has each quantity's mean and σ, or its upper limit at 95%."""

    model: str
    datasets: str
    keywords: dict
    values: dict
    arxiv: str

    def problem(self):
        return sw.load_problem(self.model, self.datasets, **self.keywords)


POSTERIORS = (
    Published("LCDM", "PlanckSpectra", {}, {"H0": (67.27, 0.60), "ns": (0.9649, 0.0044)}, PLANCK),
    Published(
        "LCDM",
        "PlanckSpectra+PlanckLensing",
        {},
        {"H0": (67.36, 0.54), "s8": (0.811, 0.006)},
        PLANCK,
    ),
    Published("oLCDM", "PlanckSpectra", {}, {"Ok": (-0.044, 0.0165)}, PLANCK),
    Published(
        "LCDM", "PlanckSpectra", {"parameters": {"Alens": (0, 3)}}, {"Alens": (1.18, 0.065)}, PLANCK
    ),
    Published("nuLCDM", "PlanckSpectra", THREE, {"mnu": 0.26}, PLANCK),
    Published("LCDM", DESI, {}, {"Om": (0.3027, 0.0036)}, DESI_BAO),
    Published("waCDM", DESI, CPL, {"w": (-0.42, 0.21), "wa": (-1.75, 0.58)}, DESI_BAO),
    Published("oLCDM", DESI, {}, {"Ok": (0.0023, 0.0011)}, DESI_BAO),
    Published("NeffLCDM", DESI, {}, {"Nnu": (3.23, 0.175)}, DESI_NEUTRINOS),
    Published("nuLCDM", DESI, THREE, {"mnu": 0.0642}, DESI_NEUTRINOS),
    Published("nuwaCDM", DESI, THREE | CPL, {"mnu": 0.163}, DESI_NEUTRINOS),
    Published(
        "nuLCDM",
        DESI,
        THREE | {"parameters": {"mnu": (-0.6, 0.6)}},
        {"mnu": (-0.101, 0.0515)},
        DESI_NEUTRINOS,
    ),
)
#: χ²(waCDM) - χ²(LCDM), with its source.
GAINS = {
    DESI: (-12.5, DESI_BAO),
    "DESI_DR2+PlanckSpectra": (-9.7, DESI_BAO),
    f"{DESI}+PantheonPlus": (-10.7, DESI_BAO),
    f"{DESI}+Union3": (-17.4, DESI_BAO),
    f"{DESI}+Dovekie": (-14.3, "2601.19424"),
}


def compute_estimates(case):
    """Ours, in the form of the case's `values`."""
    problem = case.problem()
    result = sw.sample(problem, "importance", seed=1)
    assert result.converged, result.warnings
    columns = dict(zip(problem.names, result.samples.T, strict=True))
    columns |= problem.derived(result.samples, case.values)
    found = {}
    for name, published in case.values.items():
        mean = np.average(columns[name], weights=result.weights)
        sigma = np.average((columns[name] - mean) ** 2, weights=result.weights) ** 0.5
        found[name] = (mean, sigma) if isinstance(published, tuple) else result.limits[name].upper
    return found


def compute_gain(datasets):
    evolving, constant = (sw.fit(sw.load_problem(m, datasets), seed=1) for m in ("waCDM", "LCDM"))
    return evolving.chi2 - constant.chi2


def main():
    print("| Model and data | | Ours | Published | Shift, and ratio of widths | arXiv |")
    print("| --- " * 6 + "|")
    for case in POSTERIORS:
        for name, ours in compute_estimates(case).items():
            paper = case.values[name]
            if isinstance(paper, tuple):
                cells = [f"{mean:.4g} ± {sigma:.2g}" for mean, sigma in (ours, paper)]
                cells.append(f"{(ours[0] - paper[0]) / paper[1]:+.2f}σ, {ours[1] / paper[1]:.2f}")
            else:
                cells = [
                    f"< {ours:.3g}",
                    f"< {paper:.3g}",
                    f"{ours / paper - 1:+.0%}",
                ]
            print(
                f"| {case.model}, {case.datasets} | {name} | {' | '.join(cells)} | {case.arxiv} |"
            )
    for datasets, (paper, arxiv) in GAINS.items():
        ours = compute_gain(datasets)
        print(f"| waCDM, {datasets} | Δχ² | {ours:.1f} | {paper} | {ours - paper:+.1f} | {arxiv} |")


if __name__ == "__main__":
    main()
