"""Alike variables run one kernel in turn. One pass for them all would need a long compile, anew for each count."""

from __future__ import annotations

import functools
from collections.abc import Container, Hashable, Iterator, Sequence

from .. import ir
from ..ir import Variable
from ..stages import Stage
from .program import Program, anonymous

Members = list[tuple[Stage, Program]]

_SHARING = 8  # alike variables in a pass, where they share weights or groups that take work to find


def _arrays_read(program: Program) -> Hashable:
    return frozenset(v for v in ir.variables(*ir.exprs_in(program.tallies)) if v.dims and not v.label)


def _shares_work(program: Program) -> bool:
    has_costly_groups = program.grouping is not None and not isinstance(program.grouping.group, Variable)
    return bool(program.targets) or has_costly_groups


def _in_batches(family: Sequence[Members], size: int) -> Iterator[Members]:
    """The last batch overlaps the one before it, so that it needs no kernel of its own."""
    for first in range(0, len(family), size):
        start = min(first, len(family) - size)
        yield [member for bundle in family[start : start + size] for member in bundle]


def in_passes(company: Members, final: Container[int]) -> list[Members]:
    """Divide stages that could share a pass. Those that read the same arrays, a bundle, stay together.

    `final` has the ids of the stages that give a call's results. The others are first steps, as of a smoother.
    """
    bundles: dict[Hashable, Members] = {}
    for stage, program in company:
        bundles.setdefault(_arrays_read(program), []).append((stage, program))
    first, its_program = company[0]
    size = _SHARING if _shares_work(its_program) or id(first) not in final else 1
    if len(bundles) <= size:
        return [company]
    families: dict[Program, list[Members]] = {}
    for bundle in bundles.values():
        programs = [program for _, program in bundle]
        families.setdefault(anonymous(functools.reduce(type(programs[0]).merged, programs))[0], []).append(bundle)
    rest = [member for family in families.values() if len(family) <= size for bundle in family for member in bundle]
    batches = [batch for family in families.values() if len(family) > size for batch in _in_batches(family, size)]
    return [rest, *batches] if rest else batches
