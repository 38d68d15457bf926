"""The jobs that users try first, each beside the tool that they already have. Each kind has a module of its own."""

from .everyday_bins import *  # noqa: F403
from .everyday_filters import *  # noqa: F403
from .everyday_groups import *  # noqa: F403
from .everyday_moments import *  # noqa: F403
from .everyday_neighbours import *  # noqa: F403
from .everyday_operands import *  # noqa: F403
from .everyday_quantiles import *  # noqa: F403
from .everyday_repeats import *  # noqa: F403
from .everyday_shapes import *  # noqa: F403
from .everyday_spellings import *  # noqa: F403
from .everyday_sql import *  # noqa: F403
from .everyday_stored import *  # noqa: F403
from .everyday_windows import *  # noqa: F403
