"""The arithmetic of partial results: folds to stored fields, their merge, and their finish. It knows no xarray."""

from .description import Description, Tallied
from .fields import Field
from .finishing import finish
from .folding import partial
from .merging import merge

__all__ = ["Description", "Field", "Tallied", "finish", "merge", "partial"]
