"""The public names."""

import inspect
import subprocess
import sys

import pytest

import xeinfold as xf
from xeinfold.accessor import Accessor

NAMES = {name: getattr(xf, name) for name in [*xf.__all__, "Context"]}
NAMES |= {f"explain.{name}": getattr(xf.explain, name) for name in xf.explain.__all__}
NAMES |= {
    f"{owner.__name__}.{name}": member
    for owner in (Accessor, xf.Operand, xf.Context)
    for name, member in vars(owner).items()
    if not name.startswith("_") and name != "variable"
}


def test_every_public_name_has_an_example():
    assert [name for name, member in NAMES.items() if ">>>" not in (member.__doc__ or "")] == []


@pytest.mark.parametrize("name", xf.explain.__all__)
def test_explain_takes_the_same_arguments(name):
    ours, theirs = (inspect.signature(getattr(module, name)).parameters.values() for module in (xf.explain, xf))
    assert [(p.name, p.kind, repr(p.default)) for p in ours] == [(p.name, p.kind, repr(p.default)) for p in theirs]


def test_operands_print_as_they_are_written():
    formula = (
        "mean(source('x'), weights=gaussian(offset('t'), 2, truncate=4.0) * window(steps('t'), before=1, after=None))"
    )
    assert repr(eval(formula, vars(xf).copy())) == formula


def test_pytorch_is_optional():
    script = (
        "import sys, xeinfold; assert 'torch' not in sys.modules; sys.modules['torch'] = None; import xeinfold.torch"
    )
    run = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, check=False)
    assert "ImportError: xeinfold.torch needs the extra [torch]" in run.stderr
