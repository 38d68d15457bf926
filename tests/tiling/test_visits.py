"""Which tiles a mask skips, against the mask evaluated on every pair."""

from unittest import mock

import numpy as np
import xarray as xr
from hypothesis import given, settings
from hypothesis import strategies as st
from support import S, T, bound

import xeinfold as xf
from xeinfold import ir, reference
from xeinfold.optimize import intervals
from xeinfold.run import memory
from xeinfold.schedule import tasks
from xeinfold.tiling import ranges
from xeinfold.tiling import visits as visits_module
from xeinfold.tiling.visits import plan_visits

leaves = st.sampled_from(
    [S("a"), T("a"), S("n"), T("n"), xf.offset("a", period=7), xf.offset("n", period=5), xf.steps("t")]
)
numbers = st.recursive(
    leaves,
    lambda x: st.one_of(
        st.builds(lambda f, a: f(a), st.sampled_from([abs, np.negative, np.sqrt, np.exp, np.sin, np.log]), x),
        st.builds(
            lambda f, a, b: f(a, b),
            st.sampled_from([np.add, np.subtract, np.multiply, np.divide, np.minimum]),
            x,
            x | st.integers(-3, 3),
        ),
    ),
    max_leaves=4,
)
comparisons = st.builds(
    lambda f, a, b: f(a, b),
    st.sampled_from([np.less, np.greater_equal, np.equal, np.not_equal]),
    numbers,
    numbers | st.floats(-4, 4),
)
masks = st.recursive(
    comparisons | st.builds(np.isnan, numbers) | st.builds(np.isfinite, numbers),
    lambda m: st.builds(np.invert, m) | st.builds(np.bitwise_and, m, m) | st.builds(np.bitwise_or, m, m),
    max_leaves=3,
)


@settings(max_examples=settings.default.max_examples * 15)
@given(
    masks,
    st.lists(st.floats(-9, 9) | st.sampled_from([np.nan, np.inf, -np.inf, 0, 1e308]), min_size=1, max_size=24),
    st.data(),
)
def test_skipped_tiles_admit_no_pair_and_full_ones_admit_all(mask, labels, data):
    count, step = len(labels), data.draw(st.integers(1, 4))
    whole = data.draw(st.lists(st.integers(-128, 127), min_size=count, max_size=count))
    ds = xr.Dataset(coords={"a": ("t", np.sort(np.array(labels, float))), "n": ("t", np.array(whole, "int8"))})
    fold = bound(ds, xf.count(T("t") + S("t")), mask)
    axes, edges = (*fold.outputs, *fold.sources), ranges.regular_edges(count, step)
    dense = np.broadcast_to(reference.evaluate(fold.mask, axes), (count, count))
    with mock.patch.object(visits_module, "_FIRST_LEVEL", 1):
        visits = plan_visits(
            fold.mask, {v: v.data for v in ir.variables(fold.mask)}, {axes[0]: edges}, {axes[1]: edges}
        )
    for tile in range(len(edges) - 1):
        rows, own = dense[edges[tile] : edges[tile + 1]], tile if visits.axes else 0
        visited = np.zeros(count, bool)
        for first, end, full in visits.segments[visits.offsets[own] : visits.offsets[own + 1]]:
            visited[edges[first] : edges[end]] = True
            assert not full or rows[:, edges[first] : edges[end]].all()
        assert not rows[:, ~visited].any()


def near_pairs(count):
    """A fold with both sides of a window as sources, and its value."""
    x = np.arange(count) % 7
    ds = xr.Dataset({"x": ("t", x), "y": ("u", x)})
    total = ds.einfold.fold(xf.sum(S("x") * S("y")), over=["t", "u"], where=abs(S("t") - S("u")) <= 2)
    return total, x @ np.convolve(x, np.ones(5, int), "same")


def test_a_window_between_two_sources_is_not_bounded_in_every_cell():
    sizes, bounds = [], intervals.bounds

    def counted(*args):
        sizes.append(np.size((found := bounds(*args)).low))
        return found

    with mock.patch.object(intervals, "bounds", counted):
        total, expected = near_pairs(16_000)
    assert total == expected
    assert max(sizes) <= 16_000


def test_sources_are_cut_by_the_pairs_that_a_mask_admits():
    parts, source_parts = [], memory.source_parts

    def recorded(*args):
        parts.extend(found := source_parts(*args))
        return found

    with mock.patch.object(tasks, "MOST_SOURCES", 2**15), mock.patch.object(memory, "source_parts", recorded):
        total, expected = near_pairs(3000)
    assert total == expected
    assert 1 < len(parts) <= 3000 * 128 // 2**15 + 1  # A row meets two cells at most. Boxes would be 512.
    assert all(5 * ranges.length(rows) <= 2**15 for rows, _ in parts)
