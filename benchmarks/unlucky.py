"""Inputs that could cost far more than the job needs, each beside its lucky twin. Each kind has a module of its own."""

from .unlucky_graphs import *  # noqa: F403
from .unlucky_groups import *  # noqa: F403
from .unlucky_growth import *  # noqa: F403
from .unlucky_labels import *  # noqa: F403
