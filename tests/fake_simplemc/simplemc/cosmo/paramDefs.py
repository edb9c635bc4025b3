from .Parameter import Parameter

Om_par = Parameter("Om", 0.3, bounds=(0.1, 0.5))
Obh2_par = Parameter("Obh2", 0.0223, bounds=(0.02, 0.025))
h_par = Parameter("h", 0.7, bounds=(0.4, 0.9))
slope_par = Parameter("slope", 0.0, bounds=(-3, 1))
