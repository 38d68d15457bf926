"""`xf.vjp` as users meet it: the declared derivatives, the stated rules, the arguments and the errors."""

import numpy as np
import pytest
import xarray as xr
from drawn import assert_agrees_with_differences, cotangent_for
from scipy import special
from support import S, T, assert_same_bits, by_reference, many_tasks, no_computing, random, series

import xeinfold as xf
from xeinfold.catalog.functions import FUNCTIONS
from xeinfold.catalog.tapers import TAPERS

COUNT = 12
KERNEL = xf.gaussian("t", T("width"), truncate=None)
# Only the package writes these: for float32 beside float64, a taper's reach, a period and the great circle.
INTERNAL = {"cast", "gate", "wrap", "arc"}
SPELLED = {"erf": special.erf, "sinc": np.sinc, "where": lambda a, b, c: np.where(a > 0, b, c)}
ON_FLOATS = [
    name
    for name, function in FUNCTIONS.items()
    if (function.ufunc or name in SPELLED) and not function.is_predicate and function.symbol not in list("&|^~")
]
POSITIVE = {"log", "log2", "log10", "sqrt", "power"}


@pytest.fixture
def ds():
    variables = {
        "x": (("t", "c"), random(COUNT, 2, gaps=0.15), {"units": "K"}),
        "y": ("t", random(COUNT, seed=1)),
        "w": ("t", 0.5 + abs(random(COUNT, seed=2))),
        "q": (("t", "d"), random(COUNT, 3, seed=3)),
        "n": ("t", np.arange(COUNT)),
        "width": 1.3,
    }
    return xr.Dataset(variables, {"t": np.cumsum(0.3 + abs(random(COUNT, seed=4))), "c": ["a", "b"]})


def check(verb, obj, *args, wrt, **kwargs):
    """The result is the verb's, and the gradients agree with finite differences."""
    result, pull = xf.vjp(verb, obj, *args, wrt=wrt, **kwargs)
    xr.testing.assert_identical(result, verb(obj, *args, **kwargs))
    cotangent = cotangent_for(result)
    gradients = pull(cotangent)
    assert list(gradients) == wrt and all(gradient.any() for gradient in gradients.values())
    assert_agrees_with_differences(lambda moved: verb(moved, *args, **kwargs), obj, cotangent, gradients)
    return gradients


def slopes(aggregate, cotangent=1.0, over="t", **values):
    """The gradients of a fold of a few listed values."""
    data = xr.Dataset({name: ("t", np.array(own, float)) for name, own in values.items()})
    pull = xf.vjp(xf.fold, data, aggregate, over=over, wrt=list(values))[1]
    return {name: gradient.values.tolist() for name, gradient in pull(cotangent).items()}


def assert_derivatives(names, dtype, tolerance):
    """Of several functions in one fold. Each has a row of the arguments to itself, so one kernel serves them all."""
    functions = [SPELLED.get(name) or getattr(np, name) for name in names]
    arities, values = [FUNCTIONS[name].arity for name in names], np.random.default_rng(0).uniform(-0.9, 0.9, (3, 40))
    values[1] += np.sign(values[1]) * 0.1  # a divisor
    values[0, :4] = 1e-3, -4e-3, 0.05, -0.09  # where sinc takes its series
    arguments = np.stack([abs(values) + 0.1 if name in POSITIVE else values for name in names], 1).astype(dtype)
    data = xr.Dataset({letter: (("row", "t"), x) for letter, x in zip("abc", arguments, strict=True)})
    value = S("a")
    for row, (function, arity) in enumerate(zip(functions, arities, strict=True)):
        value = np.where(S("row") == row, function(*map(S, "abc"[:arity])), value)
    gradients = xf.vjp(xf.fold, data, xf.sum(value), over="t", wrt=["a", "b", "c"])[1](1)
    for row, (name, function, arity) in enumerate(zip(names, functions, arities, strict=True)):
        own = arguments[:, row].astype("float64")
        for letter, step in zip("abc", 1e-6 * np.eye(3)[..., None], strict=True):
            expected = (function(*(own + step)[:arity]) - function(*(own - step)[:arity])) / 2e-6
            assert gradients[letter].dtype == dtype
            np.testing.assert_allclose(gradients[letter][row], expected, tolerance, 1e-8, err_msg=f"{name} by {letter}")


@pytest.mark.parametrize("name", ON_FLOATS)
def test_the_derivative_of_each_function(name, reference_engine):
    assert_derivatives([name], "float64", 1e-7)


@pytest.mark.parametrize("first", range(0, len(ON_FLOATS), 20))
def test_kernels_compute_those_derivatives_in_float32(first):
    assert_derivatives(ON_FLOATS[first : first + 20], "float32", 1e-5)


def test_the_derivatives_of_internal_functions(ds, reference_engine):
    assert {name for name, function in FUNCTIONS.items() if function.derivative} - set(ON_FLOATS) == INTERNAL
    ds = ds.assign(lat=ds.y * 30, lon=ds.w * 90)
    value = xf.offset("t", period=2.3) * xf.great_circle(radius=1) * xf.epanechnikov("t", T("width") * 3)
    check(xf.fold, ds, xf.sum(value), over="t", wrt=["t", "lat", "lon", "width"])
    pull = xf.vjp(xf.fold, ds.assign(y=ds.y.astype("float32")), xf.sum(S("y") * S("w")), over="t", wrt="y")[1]
    assert_same_bits(pull(1)["y"], ds.w.astype("float32"))


@pytest.mark.parametrize("name", TAPERS)
@pytest.mark.parametrize("distance", ["t", xf.distance("q", features="d")], ids=["offset", "distance"])
def test_the_derivative_of_each_taper(name, distance, ds, reference_engine):
    kernel = getattr(xf, name)(distance, T("width") * 2)
    check(
        xf.fold,
        ds,
        xf.mean("x", weights=kernel),
        over="t",
        wrt=["x", "width", "t" if isinstance(distance, str) else "q"],
    )


@pytest.mark.parametrize(
    ("aggregate", "values", "expected"),
    [
        (xf.sum(np.sqrt(S("x"))), [0, 4], [0, 0.25]),
        (xf.sum(abs(S("x"))), [0, -4], [0, -1]),
        (xf.sum(np.hypot(S("x"), 0)), [0, -4], [0, -1]),
        (xf.sum(np.arccos(S("x"))), [1, 0], [0, -1]),
        (xf.std("x"), [3, 3], [0, 0]),
        (xf.sum(np.minimum(S("x"), 1)), [0, 1, 2], [1, 0.5, 0]),
        (xf.sum(np.maximum(S("x"), 1)), [0, 1, 2], [0, 0.5, 1]),
        (xf.sum(S("x").clip(0, 2)), [0, 1, 3], [0.5, 1, 0]),
        (xf.sum(np.where(S("x") > 0, np.log(S("x")), 0)), [-1, 0, 2], [0, 0, 0.5]),
        (xf.max("x"), [1, 5, 5], [0, 1, 0]),
        (xf.min("x"), [np.nan, 1, 1], [0, 1, 0]),
        (xf.min_by("x", abs(S("x"))), [3, -1, 1], [0, 1, 0]),
    ],
    ids=repr,
)
def test_corners_and_ties(aggregate, values, expected, reference_engine):
    assert slopes(aggregate, x=values) == {"x": expected}


def test_a_weight_of_0_is_absent(reference_engine):
    assert slopes(xf.sum("x", weights="w"), x=[2, 5], w=[0, 3]) == {"x": [0, 3], "w": [0, 5]}
    assert slopes(xf.sum(S("w") * S("x")), x=[2, 5], w=[0, 3]) == {"x": [0, 3], "w": [2, 5]}
    assert slopes(xf.mean("x", weights="w"), x=[np.inf, 5], w=[0, 4]) == {"x": [0, 1], "w": [0, 0]}


@pytest.mark.parametrize(("arguments", "first"), [({"skipna": False}, 1.5), ({"min_count": 2}, 0.5)])
def test_a_missing_result_adds_0_whatever_its_cotangent(arguments, first, reference_engine):
    x, window = series([1.0, 2.0, np.nan, 4.0, 5.0]).rename("x"), xf.window("t", before=1, after=0)
    result, pull = xf.vjp(xf.fold, x, xf.mean(), over="t", where=window, wrt="x", **arguments)
    for cotangent in (1, 1 + 0 * result):
        np.testing.assert_array_equal(pull(cotangent)["x"], [first, 0.5, 0, 0.5, 0.5])


def test_a_masked_cotangent_is_missing(reference_engine):
    pull = xf.vjp(xf.fold, xr.Dataset({"x": (("t", "c"), [[1.0, 2.0]])}), xf.sum("x"), over="t", wrt="x")[1]
    np.testing.assert_array_equal(pull(np.ma.array([5.0, 3.0], mask=[True, False]))["x"], [[np.nan, 3]])


def test_an_array_has_a_gradient_but_not_through_a_copy(ds, reference_engine):
    def by_w(weights):
        return xf.vjp(xf.fold, ds, xf.sum("y", weights=weights), over="t", wrt="w")[1](1)["w"]

    np.testing.assert_array_equal(by_w(ds.w), ds.y)
    assert not by_w(ds.w * 1).any()


def test_a_variable_that_is_not_read_gets_zeros(ds, reference_engine):
    pull = xf.vjp(xf.fold, ds, xf.sum("y"), over="t", where=S("w") > 1, wrt=["x", "w", "t"])[1]
    for name, gradient in pull(1).items():
        xr.testing.assert_equal(gradient, ds[name].copy(data=np.zeros(ds[name].shape)))


def test_gradients_have_the_labels_and_types_of_their_variables(ds, reference_engine):
    ds = ds.assign(x=ds.x.T.astype("float32"), w=ds.w.astype("float16"))
    result, pull = xf.vjp(xf.fold, ds, xf.mean("x", weights=KERNEL * S("w")), over="t", wrt=["x", "w", "t", "width"])
    for name, gradient in pull(result).items():
        assert (gradient.name, gradient.dims, gradient.dtype, gradient.attrs) == (
            name,
            ds[name].dims,
            ds[name].dtype,
            {},
        )
        assert gradient.coords.identical(ds[name].coords)


def test_a_dataarray_is_named_by_its_name(ds, reference_engine):
    def gradient(obj, name):
        return xf.vjp(xf.fold, obj, xf.var(), over="t", wrt=[name])[1](1)[name]

    expected = xf.vjp(xf.fold, ds, xf.var("x"), over="t", wrt="x")[1](1)["x"]
    xr.testing.assert_identical(gradient(ds.x, "x"), expected)
    xr.testing.assert_equal(gradient(ds.x.rename(None), None), expected)


def test_variables_of_onto_are_apart_from_their_namesakes(ds, reference_engine):
    def pulled(onto, wrt):
        result, pull = xf.vjp(xf.attention, ds, "q", "q", "y", over="t", features="d", onto=onto, wrt=wrt)
        return result, pull(cotangent_for(result))

    onto = xr.Dataset({"q": (("t", "d"), random(5, 3, seed=8))})
    result, gradients = pulled(onto, ["q", "onto.q"])
    for key, moving, run in [
        ("q", ds, lambda moved: xf.attention(moved, "q", "q", "y", over="t", features="d", onto=onto)),
        ("onto.q", onto, lambda moved: xf.attention(ds, "q", "q", "y", over="t", features="d", onto=moved)),
    ]:
        assert_agrees_with_differences(run, moving, cotangent_for(result), {"q": gradients[key]})
    apart = pulled(ds, ["q", "onto.q"])[1]
    xr.testing.assert_allclose(apart["q"] + apart["onto.q"], pulled(None, "q")[1]["q"])


def test_the_labels_of_onto_have_gradients(ds, reference_engine):
    def smoothed(moved):
        return xf.smooth(ds.y, xf.gaussian("t", 1), onto={"t": moved.t.values}).drop_vars("t")

    onto = xr.Dataset(coords={"t": [1.0, 2.5, 7.0]})
    pull = xf.vjp(xf.smooth, ds.y, xf.gaussian("t", 1), onto={"t": [1.0, 2.5, 7.0]}, wrt="onto.t")[1]
    assert_agrees_with_differences(smoothed, onto, series(np.ones(3)), {"t": pull(1)["onto.t"]})


def test_a_dict_of_aggregates_takes_a_dict_or_a_dataset(ds, reference_engine):
    aggregates, cotangents = {"a": xf.mean("x", weights="w"), "b": xf.max(S("w") * S("y"))}, {"a": [1.0, -2], "b": 3}
    cotangents["a"] = xr.DataArray(cotangents["a"], dims="c")
    result, pull = xf.vjp(xf.fold, ds, aggregates, over="t", wrt="w")
    xr.testing.assert_identical(result, xf.fold(ds, aggregates, over="t"))
    a, b = (xf.vjp(xf.fold, ds, aggregates[name], over="t", wrt="w")[1](cotangents[name])["w"] for name in "ab")
    for cotangent, expected in [(cotangents, a + b), (xr.Dataset(cotangents), a + b), ({"b": 3}, b), ({}, 0 * a)]:
        xr.testing.assert_allclose(pull(cotangent)["w"], expected)


def test_smoothing_a_dataset_passes_on_what_it_leaves_alone(ds, reference_engine):
    ds = ds[["x", "y", "w", "width"]].assign(apart=("e", [1.0, 2.0]))
    result, pull = xf.vjp(xf.smooth, ds, KERNEL, weights="w", wrt=["x", "y", "w", "width", "apart"])
    cotangent = result.map(cotangent_for)

    def loss(moved):
        return (xf.smooth(moved, KERNEL, weights="w") * cotangent).sum().to_dataarray().sum()

    assert_agrees_with_differences(loss, ds, xr.DataArray(1), pull(cotangent))


@pytest.mark.parametrize(
    "arguments", [{}, {"min_count": 3}, {"min_coverage": 0.8}, {"fill_missing": True}, {"where": xf.steps("t") != 0}]
)
def test_smooth(arguments, ds, reference_engine):
    def smoothed(moved):
        return xf.smooth(moved[["x", "w", "width"]], kernel, weights="w", **arguments).x

    kernel = xf.tricube("t", T("width") * 2)
    wrt = ["x", "w", "width", "t"]
    result, pull = xf.vjp(xf.smooth, ds[wrt], kernel, weights="w", wrt=wrt, **arguments)
    cotangent = cotangent_for(result.x.fillna(0))
    assert_agrees_with_differences(smoothed, ds, cotangent, pull({"x": cotangent}))


def test_attention_with_a_scale_and_a_bias(ds, reference_engine):
    arguments = {"over": "t", "features": "d", "where": xf.causal("t"), "scale": "width", "bias": "w", "skipna": True}
    check(xf.attention, ds, "q", "q", "x", wrt=["q", "x", "width", "w"], **arguments)


@pytest.mark.parametrize("dtype", ["float32", "float64"])
def test_a_column_that_lacks_all_the_heavy_pairs(dtype, reference_engine):
    x, s = np.array([[1, np.nan], [2, 3], [4, 7]], dtype), np.array([2000, 0, 0], dtype)
    data = xr.Dataset({"x": (("t", "c"), x), "s": ("t", s), "one": ("t", np.ones(3, dtype))})
    pull = xf.vjp(xf.fold, data, xf.mean("x", log_weights=S("s") * T("one")), over="t", wrt=["x", "s"])[1]
    gradients = pull(1)
    np.testing.assert_allclose(gradients["x"], [[3, 0], [0, 1.5], [0, 1.5]], 1e-6)
    np.testing.assert_allclose(gradients["s"], [0, -3, 3], 1e-6)


GRID = xr.Dataset(
    {"x": (("lat", "lon"), random(7, 12, gaps=0.1)), "width": 1.1},
    {"lat": np.linspace(-75, 75, 7), "lon": np.arange(12) * 30.0},
)


@pytest.mark.parametrize(
    ("kernel", "wrt"),
    [
        (xf.gaussian("lat", T("width") * 20), ["x", "width", "lat"]),
        (xf.gaussian("lat", T("width") * 20) * xf.gaussian(xf.offset("lon", 360), 25), ["x", "width", "lat", "lon"]),
        (xf.gaussian(xf.great_circle(), T("width") * 2000), ["x", "width", "lat", "lon"]),
    ],
    ids=["line", "box", "sphere"],
)
def test_evenly_spaced_labels_have_gradients(kernel, wrt, reference_engine):
    """Binding may read such labels as positions, which would hide each label's own part."""
    check(xf.fold, GRID, xf.mean("x", weights=kernel), over=["lat", "lon"], wrt=wrt)


def test_the_adjoint_of_a_smoother_on_the_sphere():
    kernel = xf.gaussian(xf.great_circle(), 2000)
    check(xf.fold, GRID, xf.mean("x", weights=kernel), over=["lat", "lon"], wrt=["x"])


def test_the_adjoint_of_conservative_regridding(reference_engine):
    kernel, onto = xf.overlap("lat") * xf.overlap("lon"), {"lat": [-45.0, 45.0], "lon": [0.0, 120.0, 240.0]}
    check(xf.fold, GRID, xf.mean("x", weights=kernel), over=["lat", "lon"], onto=onto, wrt=["x"])
    for name in ("lat", "onto.lon"):
        with pytest.raises(ValueError, match="overlap"):
            xf.vjp(xf.smooth, GRID.x, kernel, onto=onto, wrt=name)


def test_pull_is_lazy_and_may_be_called_again(ds):
    arguments = {"aggregate": xf.mean("x", weights=S("w") * xf.gaussian("t", 2)), "over": "t", "wrt": ["x"]}
    result, pull = xf.vjp(xf.fold, ds, **arguments)
    cotangent = cotangent_for(result)
    expected = pull(cotangent)
    result -= 1
    pull(result)
    with no_computing(), many_tasks():
        lazy_pull = xf.vjp(xf.fold, ds.chunk(t=5), **arguments)[1]
        lazy = [lazy_pull(cotangent), lazy_pull(cotangent.chunk(t=7)), pull(cotangent.chunk(t=7))]
    for name in arguments["wrt"]:
        assert lazy[0][name].chunksizes["t"] == (5, 5, 2) and lazy[2][name].chunks is not None
        for gradients in (pull(cotangent), *lazy):
            assert_same_bits(gradients[name].compute(), expected[name])


def test_what_a_cotangent_may_be(ds, reference_engine):
    result, pull = xf.vjp(xf.fold, ds, xf.mean("x", weights=KERNEL), over="t", wrt="x")
    ones = xr.ones_like(result)
    for cotangent in (1, np.float32(1), ones.values, ones.T, ones.isel(t=0, drop=True), ones.drop_vars("t"), ones > 0):
        assert_same_bits(pull(cotangent)["x"], pull(ones)["x"])


@pytest.mark.parametrize(
    ("cotangent", "error", "message"),
    [
        (np.ones(3), ValueError, r"shape \(3,\), and the result \(2,\)"),
        (series([1, 1], "e"), ValueError, "has the dimension 'e'"),
        (series([1, 1], "c", c=["b", "a"]), ValueError, "lengths and labels of the result"),
        (series([1, 1, 1], "c"), ValueError, "lengths and labels of the result"),
        (series([1j, 1], "c"), TypeError, "must hold real numbers"),
        (None, TypeError, "found a NoneType"),
        ({"x": 1}, TypeError, "found a dict"),
    ],
)
def test_bad_cotangents(cotangent, error, message, ds, reference_engine):
    pull = xf.vjp(xf.fold, ds, xf.sum("x"), over="t", wrt="x")[1]
    with pytest.raises(error, match=message):
        pull(cotangent)


def test_bad_cotangents_of_a_dataset(ds, reference_engine):
    pull = xf.vjp(xf.fold, ds, {"total": xf.sum("x")}, over="t", wrt="x")[1]
    with pytest.raises(TypeError, match="the result is a Dataset"):
        pull(1)
    with pytest.raises(ValueError, match=r"has 'x', but the result has only \['total'\]"):
        pull({"x": 1})


@pytest.mark.parametrize(
    ("arguments", "error", "message"),
    [
        ({"wrt": "z"}, KeyError, "'z', which is no variable of the Dataset"),
        ({"wrt": "n"}, TypeError, "'n', which holds int64"),
        ({"wrt": series([1.0])}, TypeError, "names of variables; found a DataArray"),
        ({"wrt": "onto.t"}, ValueError, "there is no onto"),
        ({"wrt": "u", "onto": {"u": [1.0]}}, KeyError, "write 'onto.u'"),
        ({"wrt": "onto.z", "onto": {"u": [1.0]}}, KeyError, "no variable of onto"),
        ({"aggregate": xf.count("y")}, ValueError, "xf.count has no gradient"),
        ({"aggregate": xf.any(S("y") > 0)}, ValueError, "xf.any has no gradient"),
        ({"aggregate": xf.all(S("y") > 0)}, ValueError, "xf.all has no gradient"),
        ({"aggregate": {"a": xf.sum("y"), "b": xf.quantile(0.1, "y")}}, ValueError, "xf.quantile has no gradient"),
        ({"aggregate": xf.max_by("text", "y")}, TypeError, "times or text"),
        ({"aggregate": xf.mean("date", weights="y")}, TypeError, "times or text"),
        ({"features": "d"}, TypeError, "features"),
    ],
)
def test_bad_arguments(arguments, error, message, ds):
    ds = ds.assign(text=ds.n.astype(str), date=ds.n.astype("datetime64[s]"))
    with pytest.raises(error, match=message):
        xf.vjp(xf.fold, ds, **{"aggregate": xf.sum("y"), "over": "t", "wrt": "y"} | arguments)


def test_the_verb_comes_first(ds):
    for verb, obj in [(ds, xf.fold), (xf.partial, ds), (ds.einfold.fold, ds)]:
        with pytest.raises(TypeError, match=r"must be xf\.fold, xf\.attention or xf\.smooth"):
            xf.vjp(verb, obj, xf.sum("y"), over="t", wrt="y")


@pytest.mark.parametrize("periodic", [False, True])
def test_the_weights_of_taps_have_a_gradient(ds, periodic, reference_engine):
    def loss(ds):
        return xf.smooth(ds, xf.taps("t", ds.k, periodic), fill_missing=True).x.values.sum()

    ds = ds[["x"]].assign(k=("tap", 0.5 + abs(random(5))))
    _, pull = xf.vjp(xf.smooth, ds, xf.taps("t", ds.k, periodic), fill_missing=True, wrt="k")
    slopes = [(loss(ds.assign(k=ds.k + h)) - loss(ds.assign(k=ds.k - h))) / 2e-6 for h in 1e-6 * np.eye(5)]
    np.testing.assert_allclose(pull({"x": 1})["k"], slopes, atol=1e-7)


def test_the_gradient_of_taps_is_the_same_on_dask(ds):
    def gradient(ds):
        return xf.vjp(xf.fold, ds, xf.sum("y", weights=xf.taps("t", ds.k)), over="t", wrt="k")[1](1)["k"]

    ds = ds[["y"]].assign(k=("tap", [1.0, -2.0, 4.0]))
    np.testing.assert_allclose(gradient(ds), [ds.y[:-1].sum(), ds.y.sum(), ds.y[1:].sum()])
    assert_same_bits(gradient(ds.chunk(t=5, tap=2)).compute(), gradient(ds))


def test_taps_that_overlap_themselves_have_no_gradient():
    ds = xr.Dataset({"x": ("t", [1.0, 2.0]), "k": ("tap", [1.0, 2.0, 3.0])})
    with pytest.raises(ValueError, match="wrt names 'k', but its 3 taps go more than once round the 2 positions"):
        xf.vjp(xf.fold, ds, xf.sum("x", weights=xf.taps("t", ds.k, periodic=True)), over="t", wrt="k")


def test_equal_huge_scores_share_the_cotangent():
    """As in a row of attention that is all padding."""
    ds = xr.Dataset({"x": ("t", [1.0, 2.0, 6.0, 3.0]), "score": ("t", np.full(4, -1e30))})

    def gradients(ds):
        return xf.vjp(xf.fold, ds, xf.mean("x", log_weights="score"), over="t", wrt=["x", "score"])[1](1.0)

    for found in gradients(ds), gradients(ds.chunk(t=3)), by_reference(gradients, ds):
        np.testing.assert_allclose(found["x"], 0.25, rtol=1e-14)
        np.testing.assert_allclose(found["score"], (ds.x - 3) / 4, atol=1e-14)


@pytest.mark.parametrize(("dtype", "level"), [("float32", 1e4), ("float32", -1e30), ("float64", -1e30)])
def test_the_shares_of_a_logsumexp_survive_a_huge_result(dtype, level):
    x = xr.DataArray(np.array([level, level + 1, -np.inf, level, np.nan], dtype), dims="t", name="x")
    shares = np.exp(x.astype(float) - float(x.max())).fillna(0)
    for given in x, x.chunk(2):
        found = xf.vjp(xf.fold, given, xf.logsumexp(), over="t", wrt="x")[1](1)["x"]
        np.testing.assert_allclose(found, shares / shares.sum(), rtol=1e-6)
