"""DESI's BAO measurements, to six figures.

The errors and correlations are those of the collaboration's likelihood files, which for DR2
differ slightly from the table printed in its paper.
"""

from ..bao import AnisotropicMeasurement, IsotropicMeasurement

#: DESI Collaboration 2024, arXiv:2404.03002.
DR1 = (
    IsotropicMeasurement(0.295, 7.92513, 0.150742, tracer="BGS"),
    IsotropicMeasurement(1.491, 26.0722, 0.668682, tracer="QSO"),
    AnisotropicMeasurement(0.51, 13.62, 0.251925, 20.9833, 0.610712, -0.445448, tracer="LRG1"),
    AnisotropicMeasurement(0.706, 16.8465, 0.319336, 20.0787, 0.595356, -0.420475, tracer="LRG2"),
    AnisotropicMeasurement(
        0.93, 21.7084, 0.282077, 17.8761, 0.346317, -0.389105, tracer="LRG3+ELG1"
    ),
    AnisotropicMeasurement(1.317, 27.7872, 0.69034, 13.8237, 0.422221, -0.443967, tracer="ELG2"),
    AnisotropicMeasurement(2.33, 39.7084, 0.943267, 8.52257, 0.170839, -0.4775, tracer="Lya"),
)

#: DESI Collaboration 2025, arXiv:2503.14738.
DR2 = (
    IsotropicMeasurement(0.295, 7.94168, 0.076092, tracer="BGS"),
    AnisotropicMeasurement(0.51, 13.5876, 0.168367, 21.8629, 0.428868, -0.451565, tracer="LRG1"),
    AnisotropicMeasurement(0.706, 17.3507, 0.179931, 19.4553, 0.33387, -0.395258, tracer="LRG2"),
    AnisotropicMeasurement(
        0.934, 21.5756, 0.161782, 17.6415, 0.201043, -0.347233, tracer="LRG3+ELG1"
    ),
    AnisotropicMeasurement(1.321, 27.6009, 0.324556, 14.176, 0.224551, -0.398341, tracer="ELG2"),
    AnisotropicMeasurement(1.484, 30.5119, 0.763558, 12.817, 0.518012, -0.493552, tracer="QSO"),
    AnisotropicMeasurement(2.33, 38.989, 0.531682, 8.63155, 0.101062, -0.430638, tracer="Lya"),
)
