import os

# Numba reads this on import. It keeps numbagg on one thread, like every other peer.
os.environ["NUMBA_NUM_THREADS"] = "1"
