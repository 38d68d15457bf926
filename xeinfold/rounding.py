"""The constants that decide the order of adding, and so the bits of a result.

Changing one changes users' results in the last place. Those that only tune are in `tuning`, or beside their use.
"""

# Adding in the product kernel

RUN = 64  # sources that are added in the data's own type
# Runs that are added in plain float64, by the size of the data's type. Float32 leaves float64 far more room to spare.
LEAF_RUNS = {4: 256, 8: 64}
LOCAL_RUNS = {4: 2**16, 8: 2**7}  # Under a window or a taper leaves are longer, so that most tiles meet only one.
LEAF_BYTES = 2**27  # A leaf is shortened until its features fit in this, since a task must hold them all.
SMALLEST_MATRIX = 16  # With fewer rows or columns, a product of two arrays stays an exact reduction.

# The scaled accumulator

BIN = 32  # bits in a digit
DIGITS = {4: 3, 8: 5}  # by the size of the result's type
VARIANCE_DIGITS = 2  # more, for squares that cancel: where weights widen their range, and while the mean is taken out
COVARIANCE_DIGITS = 1  # more, for products with no weights: one factor may vary widely while the other is constant
NOISE_BITS = 16  # at the low end of a weighted sum of squares. A variance that lies within them is 0.

# Rewriting

MOST_TERMS = 32  # that a sum or a product is taken apart into: squaring n times would give 2ⁿ
SAFE_DECAY = 60  # Weights down to exp(−60) fit in float32 with room for other factors, and need no logarithms.
WORTH_GROUPING = 1000  # sources, from which those with one label are summed first
WORTH_ORDERING = 128  # scattered points, above which they are summed in k-d order
KD_LEAF = 16  # points that this order does not split further
KD_SAMPLE = 8  # points that stand for a stretch, in choosing its widest coordinate
SCATTERED_VOLUME = 3  # Points are scattered if consecutive ones take up so many times the room that they need.

# Windows

MOST_ARMS = 8  # ranges of sources in one window
LEVEL_STEP = 64  # Sums of exponentials are held relative to exp of a multiple of this.
LARGEST_EXPONENT = 2.0**48  # of a decay's rate × a label; beyond it, two floats cannot hold that product well enough

# Taps

MOST_TAPS = 2**13  # along one axis. With more, the runs would need leaves.
TAP_STRIDE = 16  # Within a run, the taps that lie this far apart are added one after another.
MOST_TAP_ROWS = 2**9
RING_TOLERANCE = 2.0**-47  # radians by which the steps between evenly spaced longitudes may differ

# Quantiles

WEIGHT_BITS = 53  # Weights are scaled to integers whose sum has at most so many bits.

# Tapers

# The edge of a taper is moved by this share, since truncate × sigma may round to just under the offset that it means.
EDGE_FORGIVEN = 2.0**-50
# How far a truncated taper's logarithm falls is rounded up to one of these, so that a new `truncate` rarely compiles.
DECAYS = (13, 45)

# Gradients

MOST_ADDENDS = 4  # of one node's derivative that are kept apart
MOST_DIFFERENCES = 2  # among an addend's factors, that are multiplied out
FEW_FEATURES = 8  # Up to so many, a gradient takes each feature's difference whole, so that nothing cancels.
# By the type's size: the share of a target's exponentials under which a column gets exponentials of its own.
LEAST_SHARE = {4: 2.0**-40, 8: 2.0**-400}
HUGE_SCORE = 2.0**20  # Beyond it, a gradient makes up for the rounding of log Σ exp(score).
