"""The tables of `simplemc-swarm list`."""

from .core.formatting import TextTable
from .cosmology.catalog import MODELS, NUMBERED_EXAMPLES
from .inference.catalog import ANALYZER_SETTINGS
from .likelihoods.catalog import DATASETS


def build_list_tables() -> dict[str, TextTable]:
    """Return the tables of models, data sets and analyzers, by their command-line names."""
    models = []
    for name, model in (MODELS | NUMBERED_EXAMPLES).items():
        free_names = [p.name for p in model.get_all_parameters(model.prefact) if p.free]
        if name in NUMBERED_EXAMPLES:
            free_names.append("...")
        models.append([name, ", ".join(free_names), model.summary, model.citation])
    datasets = [
        [name, f"{entry.summary}; downloaded" if entry.files else entry.summary, entry.citation]
        for name, entry in DATASETS.items()
    ]
    datasets.append(["generic", "your own table of H(z), moduli, fσ8, BAO or y(x)", ""])
    analyzers = [
        [name, str(analyzer_class.__doc__).partition("\n")[0], "; ".join(analyzer_class.citations)]
        for name, analyzer_class in ANALYZER_SETTINGS.items()
    ]
    return {
        "models": TextTable("Models", ["name", "parameters", "what", "cite"], models),
        "datasets": TextTable("Data sets", ["name", "what", "cite"], datasets),
        "analyzers": TextTable("Analyzers", ["name", "what", "cite"], analyzers),
    }
