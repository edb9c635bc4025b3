"""Print the table of minimum χ² in docs/validation.md. It needs the release files."""

import simplemc_swarm as sw
from simplemc_swarm.cosmology.catalog import find_model

#: Minima computed independently from the official files, without radiation; with the CMB, by CAMB.
#: DESI's priors hold: wa ≥ -3.
MODELS = ("LCDM", "oLCDM", "wCDM", "waCDM")
MINIMA = {
    "DESI": (12.741, 12.052, 12.705, 8.983),
    "DESI+Union3": (40.967, None, 36.142, 32.053),
    "DESI+PantheonPlus": (1418.262, None, 1415.401, 1414.767),
    "DESI_DR2": (10.271, 9.954, 9.041, 5.619),
    "DESI_DR2+PantheonPlus": (1416.139, None, 1411.525, 1411.280),
    "DESI_DR2+Union3": (38.814, None, 32.142, 28.783),
    "DESI_DR2+Dovekie": (1645.278, None, 1639.497, 1638.120),
    "DESI_DR2+CMB": (15.16, None, None, 7.14),
    "Union3": (23.958, None, None, None),
    "PantheonPlus": (1402.919, None, None, None),
    "Dovekie": (1631.421, None, None, None),
}
#: χ²(waCDM) - χ²(LCDM) in arXiv:2404.03002 and arXiv:2503.14738.
PUBLISHED_GAINS = {
    "DESI": -3.7,
    "DESI_DR2": -4.7,
    "DESI_DR2+PantheonPlus": -4.9,
    "DESI_DR2+Union3": -10.1,
    "DESI_DR2+CMB": -8.0,
}


def build_problem(model, datasets, radiation=True, **keywords):
    bounds = {"wa": (-3, 2)} if model == "waCDM" else {}
    found = find_model(model)._replace(radiation=radiation)
    return sw.load_problem(found, datasets, parameters=bounds, **keywords)


def compute_minimum(model, datasets, like_the_reference=False, **keywords):
    radiation = "CMB" in datasets or not like_the_reference
    return sw.fit(build_problem(model, datasets, radiation, **keywords), seed=1).chi2


def main():
    print("| Data | " + " | ".join(MODELS) + " | Δχ² | DESI's Δχ² |\n" + "| --- " * 7 + "|")
    worst = 0.0
    for datasets, row in MINIMA.items():
        expected = {model: value for model, value in zip(MODELS, row, strict=True) if value}
        ours = {model: compute_minimum(model, datasets) for model in expected}
        cells = [
            f"{ours[m]:.3f} ({ours[m] - expected[m]:+.3f})" if m in ours else "" for m in MODELS
        ]
        gain = f"{ours['waCDM'] - ours['LCDM']:.2f}" if "waCDM" in ours else ""
        published = str(PUBLISHED_GAINS.get(datasets, ""))
        print("|", " | ".join([datasets, *cells, gain, published]), "|")
        if "CMB" not in datasets:
            worst = max(
                worst, *(abs(compute_minimum(m, datasets, True) - v) for m, v in expected.items())
            )
    print(f"\nWithout radiation, the largest difference is {worst:.4f}")


if __name__ == "__main__":
    main()
