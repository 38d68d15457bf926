"""Gradients of folds that are drawn at random."""

import numpy as np
from drawn import KEYS, MASKS, WRT, aggregates, assert_agrees_with_differences, cotangent_for, datasets
from hypothesis import given, settings
from hypothesis import strategies as st
from support import assert_same_bits, by_reference, chunkings

import xeinfold as xf

ARGUMENTS = st.fixed_dictionaries(
    {
        "aggregate": aggregates(),
        "over": st.just("t"),
        "where": st.sampled_from(MASKS),
        "by": st.sampled_from(KEYS),
        "skipna": st.booleans(),
    }
)


def pulled(ds, arguments, wrt=WRT, cotangent=None):
    result, pull = xf.vjp(xf.fold, ds, wrt=wrt, **arguments)
    cotangent = cotangent_for(result) if cotangent is None else cotangent
    return result, cotangent, pull(cotangent)


@given(ARGUMENTS, datasets())
def test_gradients_agree_with_finite_differences(arguments, ds):
    _, cotangent, gradients = by_reference(pulled, ds, arguments)
    assert_agrees_with_differences(lambda moved: xf.fold(moved, **arguments), ds, cotangent, gradients)


@settings(max_examples=settings.default.max_examples // 8)
@given(ARGUMENTS, datasets(most=90), st.data())
def test_kernels_give_the_reference_gradients_with_the_same_bits_from_every_chunking(arguments, ds, data):
    result, cotangent, gradients = pulled(ds, arguments)
    assert_same_bits(result, xf.fold(ds, **arguments))
    expected = by_reference(pulled, ds, arguments, WRT, cotangent)[2]
    lazy = pulled(ds.chunk(data.draw(chunkings(dict(ds.sizes)))), arguments, WRT, cotangent)[2]
    for name, gradient in gradients.items():
        scale = max(float(abs(each).max()) for each in expected.values())
        np.testing.assert_allclose(gradient, expected[name], rtol=1e-6, atol=1e-7 * scale + 1e-9, err_msg=name)
        assert_same_bits(lazy[name].compute(), gradient)
