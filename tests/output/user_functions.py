"""The user's model and likelihoods with which version 0.2.0 saved the results in saved_by_0.2.0."""

import simplemc_swarm as sw


def load_user_problem(model, mean=73, power=1):
    """Return `model`, or a user's model for "mine", on DESI DR2 and a measurement of H(0.5)."""

    def local(H):
        return (H - 1.3 * mean) / 2

    def compute_w(a, slope):
        return -1 + slope * a**power

    if model == "mine":
        model = sw.define_model("mine", w=compute_w, parameters={"slope": (-1, 0.9)})
    return sw.load_problem(model, ["DESI_DR2", sw.define_likelihood(residuals=local, z=[0.5])])


def create_function_problem(width=1):
    return sw.Problem.from_residuals(lambda points: (points - 1) / width, {"x": (-9, 9)})
