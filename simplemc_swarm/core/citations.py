"""Citations that several subpackages use."""

PSO_PAPER = "“Cosmological Parameter Estimation Using Particle Swarm Optimization”"
EAGLE_PAPER = (
    "Bernardo et al., “Nature-inspired optimization, the Philippine Eagle, "
    "and cosmological parameter estimation”"
)
GETDIST_PAPER = "GetDist: Lewis 2019, arXiv:1910.13970"
SIMPLEMC_PAPER = (
    "SimpleMC: Aubourg et al. 2015, arXiv:1411.1074, and the surveys behind its data sets"
)
