from configparser import ConfigParser
from pathlib import Path

from .runbase import ParseDataset, ParseModel


class DriverMC:
    overwrite, addDerived, getdist, corner, simpleplot = True, False, False, False, False

    def __init__(self, iniFile=None, **keywords):
        if iniFile:
            parser = ConfigParser()
            parser.read(iniFile)
            keywords = dict(parser["custom"])
        vars(self).update(keywords, iniFile=iniFile)
        self.T, self.L = ParseModel(self.model), ParseDataset(self.datasets)
        self.L.setTheory(self.T)
        self.outputpath = f"{self.chainsdir}/{self.model}_phy_{self.datasets}"

    def executer(self, **keywords):
        return f"its own {self.analyzername} with {keywords}"

    def postprocess(self):
        print("a wrong AIC")
        self.dict_result["time"] = self.ttime
        Path(f"{self.outputpath}_Summary.txt").write_text(
            str(self.dict_result["result"]["maxlike"])
        )
