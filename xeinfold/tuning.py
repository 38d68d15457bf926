"""Sizes that tiling, scheduling and the kernels share. They decide speed and memory, and never a bit of a result."""

FEWEST_LANES, MOST_LANES = 64, 256  # outputs in a tile that vectors run across
REACH_TILE_LANES = 64  # in a tile under a window or a taper
REACH_TILE_ROW = 16  # of those, along the last axis of a grid
MANY_COLUMNS = 64  # From here on a tile on a grid has twice the lanes, since packing columns costs the most.
COLUMNS = 256  # that share one tile of weights
MOST_COLUMNS = 2048  # that do so where each weight costs more than those columns
WORTH_A_KERNEL = 2**18  # terms in a block, from which a kernel is compiled for its shape
REGISTER_ROWS = 6  # columns or sources whose sums are held in registers at once
PADDING = 16  # spare entries after a row: at least a vector, which also keeps rows off the same cache sets
TREE_LEAF, TREE_FAN = 16, 8  # sources in a leaf of the tree of nearest neighbours, and boxes in a larger box
STAGED_STEPS = 64  # of a window's sweep, that a vector of lanes takes at once
SERIES_STEPS = 256  # of a window's sweep, whose weights and states are computed at once
HELD_STEPS = 256  # of a window's sweep, whose values are read or written at once
LONGEST_CYCLE = 2**14  # steps after which the factors of a decay repeat, for a kernel to keep them all
SUFFIX_CHUNK = 1024  # suffixes of a window that are held at once
WINDOW_VECTOR = 8  # lanes in a vector of the window kernel
TAP_BLOCK = 128  # sums that the taps kernel holds in registers, at most
TAP_RUNS_PACKED = 5  # runs of taps whose values are packed at once
