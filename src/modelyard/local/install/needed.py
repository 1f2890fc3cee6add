"""Which engine a model that was just pulled still needs. Blocks."""

from modelyard.config.schema.document import Document
from modelyard.kcpps.reading import read_kcpps
from modelyard.local.engines.table import engine_for
from modelyard.local.install.binaries import ENGINES, binary_for
from modelyard.local.survey import default_family
from modelyard.local.weights.configs import Added


def missing_engine(added: Added, document: Document) -> str | None:
    """The first engine that the model needs, that is not found, and that we can install."""
    config = read_kcpps(added.file)
    family = config.backend_mode or default_family(document)[0]
    for name in (engine_for(config, family, task).name for task in sorted(config.tasks)):
        if ENGINES[name].is_installable and not binary_for(name, document):
            return name
    return None
