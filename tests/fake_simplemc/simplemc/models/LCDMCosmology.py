import scipy as sp
from scipy.integrate import quad

from ..cosmo.paramDefs import Obh2_par, Om_par, h_par


class BaseCosmology:
    Curv, rd, varyPrefactor = 0, 147.0, False

    def DistIntegrand_a(self, a):
        return 1 / (a * a * sp.sqrt(self.RHSquared_a(a)))

    def Da_z(self, z):
        return quad(self.DistIntegrand_a, 1 / (1 + z), 1, epsabs=1e-11, limit=200)[0]

    def prefactor(self):
        return 2997.92458 / self.h / self.rd

    def DaOverrd(self, z):
        return self.Da_z(z) * self.prefactor()

    def HIOverrd(self, z):
        return self.prefactor() / sp.sqrt(self.RHSquared_a(1 / (1 + z)))

    def distance_modulus(self, z):
        return 5 * sp.log10((1 + z) * self.Da_z(z))


class LCDMCosmology(BaseCosmology):
    noObh2prior = False

    def __init__(self):
        vars(self).update({p.name: p.value for p in self.freeParameters()})

    def setNoObh2prior(self):
        self.noObh2prior = True

    def freeParameters(self):
        return [Om_par, Obh2_par, h_par]

    def updateParams(self, pars):
        print("updating")
        vars(self).update({p.name: p.value for p in pars})

    def RHSquared_a(self, a):
        return 1 + self.Om * (a**-3 - 1)

    def prior_loglike(self):
        return 0 if self.noObh2prior else -(((self.Obh2 - 0.02202) / 0.00046) ** 2) / 2
