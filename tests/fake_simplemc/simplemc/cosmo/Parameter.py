class Parameter:
    def __init__(self, name, value, err=0, bounds=None, Ltxname=None):
        vars(self).update(name=name, value=value, error=err, bounds=bounds, Ltxname=Ltxname)

    def setValue(self, value):
        self.value = value
