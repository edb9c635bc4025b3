import sys

import numpy as np
import scipy as sp
from scipy.misc import derivative

from .cosmo.paramDefs import slope_par
from .models.LCDMCosmology import LCDMCosmology


class Sloped(LCDMCosmology):
    """E² is negative at some redshifts for a steep slope."""

    def freeParameters(self):
        return [*super().freeParameters(), slope_par]

    def RHSquared_a(self, a):
        return super().RHSquared_a(a) + self.slope * (1 / a - 1)


class BaseLikelihood:
    def name(self):
        return type(self).__name__

    def setTheory(self, theory):
        self.theory_ = theory

    def freeParameters(self):
        return self.theory_.freeParameters()

    def updateParams(self, pars):
        return self.theory_.updateParams(pars)

    def loglike_wprior(self):
        return self.loglike() + self.theory_.prior_loglike()


class Rulers(BaseLikelihood):
    """Noiseless D_M/r_d and D_H/r_d, to 1%, of flat ΛCDM with Om = 0.32 and h = 0.66."""

    def __init__(self):
        print("loading the rulers")
        truth = LCDMCosmology()
        truth.Om, truth.h = np.float(0.32), 0.66
        self.z = sp.linspace(0.2, 2.2, 6)
        self.values = sp.array(
            [truth.DaOverrd(z) for z in self.z]
            + [derivative(truth.DaOverrd, z, dx=1e-4) for z in self.z]
        )
        self.icov = sp.diag((100 / self.values) ** 2)

    def loglike(self):
        model = [self.theory_.DaOverrd(z) for z in self.z] + [
            self.theory_.HIOverrd(z) for z in self.z
        ]
        return -(model - self.values) @ self.icov @ (model - self.values) / 2


def _make(table, name):
    if name not in table:
        print("never heard of", name)
        sys.exit(1)
    return table[name]()


def ParseModel(name, **_):
    return _make({"LCDM": LCDMCosmology, "Sloped": Sloped}, name)


def ParseDataset(name, **_):
    return _make({"Rulers": Rulers}, name)
