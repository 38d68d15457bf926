"""The dimensions that a call folds over if it does not list them."""

from __future__ import annotations

from collections.abc import Hashable, Iterator

import xarray as xr

from ..formula.aggregates import AggregateSpec
from ..formula.nodes import (
    AlongNode,
    DistanceNode,
    FunctionNode,
    GreatCircleNode,
    InnerNode,
    Name,
    Node,
    PairwiseNode,
    TakeNode,
    TaperNode,
    VariableNode,
    WindowNode,
    has_both_sides,
)
from ..formula.operands import Operand, node_of, nodes
from . import sphere
from .scope import Labelled, look_up, variables_of


def names_read(obj: Labelled, node: Node) -> list[Name]:
    """The variables that one node of an operand reads from `obj`."""
    if isinstance(node, GreatCircleNode):
        title = f"the {type(obj).__name__}"
        return [sphere.find(obj, key, title) if name is None else name for key, name in node.names.items()]
    return [node.name] if isinstance(node, VariableNode | PairwiseNode | AlongNode) else []


def related_dims(obj: Labelled, kernel: Operand, where: Operand | None) -> tuple[Hashable, ...]:
    """The dimensions that the pair helpers run along, and those of labels that the kernel relates by hand."""
    listed = list(nodes(kernel, where))
    features = {dim for node in listed if isinstance(node, DistanceNode) for dim in node.features}
    of_helpers = {
        node: [dim for name in names_read(obj, node) for dim in _dims_of(obj, name, node) if dim not in features]
        for node in listed
        if not isinstance(node, VariableNode | PairwiseNode)
    }
    of_helpers |= {node: [dim for dim, _ in node.twins] for node in listed if isinstance(node, PairwiseNode)}
    helped = {dim for dims in of_helpers.values() for dim in dims}
    inner = {dim for node in listed if isinstance(node, InnerNode) for dim in node.dims}
    related = set(_related_sources(obj, node_of(kernel)))
    if not helped and not related and where is not None:
        related = set(_related_sources(obj, node_of(where)))
    dims: list[Hashable] = []
    for node in listed:
        dims += of_helpers.get(node, [])
        if isinstance(node, VariableNode) and node in related:
            along = _label_dims(obj, node, inner)
            # Labels that vary along a helper's dimension tell the sides apart already, as basins do in a zonal mean.
            dims += along if helped.isdisjoint(along) else []
    return tuple(dict.fromkeys(dims))


def _parts(node: Node) -> tuple[Node, ...]:
    """A node's children, less tables and widths, which shape a relation and are none themselves."""
    if isinstance(node, TakeNode):
        return tuple(node.positions.values())
    return (node.separation,) if isinstance(node, WindowNode | TaperNode) else node.children


def _variables_in(node: Node) -> list[VariableNode]:
    return [node] if isinstance(node, VariableNode) else [v for part in _parts(node) for v in _variables_in(part)]


def _related_sources(obj: Labelled, node: Node, is_factor: bool = True) -> Iterator[VariableNode]:
    """The source variables that `node` sets against their targets.

    A difference or a comparison does so. So does a product or a ratio, unless it is a factor of the whole weight:
    then it only weighs each side on its own.
    """
    op = node.function.name if isinstance(node, FunctionNode) else None
    is_product = op in ("multiply", "divide")
    if isinstance(node, FunctionNode) and (
        node.function.compares or op == "subtract" or (is_product and not is_factor)
    ):
        left, right = map(_variables_in, node.args)
        for own, others in (left, right), (right, left):
            targets = {_identity(other) for other in others if other.side == "target"}
            for variable in own:
                if variable.side == "source" and (
                    _identity(variable) in targets or (has_both_sides(node) and _may_match(obj, variable, others[0]))
                ):
                    yield variable
    for part in _parts(node):
        yield from _related_sources(obj, part, is_factor and (is_product or op in ("bitwise_and", "where")))


def _may_match(obj: Labelled, source: VariableNode, target: VariableNode) -> bool:
    """Whether a target of another name can be labels for the source's dimensions, and not a limit on them."""
    array = target.name if isinstance(target.name, xr.DataArray) else look_up(obj, target.name)
    if array is None or not set(array.dims) <= set(obj.dims):  # It lies along the dimensions of onto.
        return True
    return not set(array.dims).isdisjoint(_dims_of(obj, source.name, source))


def _identity(node: VariableNode) -> Hashable:
    name = node.name
    return (id(name) if name.name is None else name.name) if isinstance(name, xr.DataArray) else name


def _dims_of(obj: Labelled, name: Hashable | xr.DataArray, node: Node) -> tuple[Hashable, ...]:
    if not isinstance(name, xr.DataArray) and name in obj.coords:  # This is much faster than making a DataArray.
        return variables_of(obj)[name].dims
    if not isinstance(name, xr.DataArray) and name in obj.dims:
        return (name,)
    array = name if isinstance(name, xr.DataArray) else look_up(obj, name)
    if array is None:
        raise KeyError(f"{name!r}, in {node!r}, is not a variable or dimension; there are {list(obj.coords)}")
    return array.dims


def _label_dims(obj: Labelled, node: VariableNode, inner: set[Hashable]) -> list[Hashable]:
    """The dimensions of what `node` reads, if that is labels. A field of data, as in a bilateral filter, is not."""
    dims = [dim for dim in _dims_of(obj, node.name, node) if dim not in inner]
    name = _identity(node)
    is_coordinate = name in obj.coords or str(name).rsplit(".", 1)[0] in obj.coords
    return dims if is_coordinate or len(dims) == 1 else []


def value_dims(obj: Labelled, spec: AggregateSpec, default: Operand | None) -> tuple[Hashable, ...]:
    """What `over=...` stands for: the dimensions of the values that are aggregated, but not of weights or keys."""
    others = [operand for name, operand in spec.operands.items() if name not in ("weights", "log_weights", "key")]
    known: dict[Node, list[Hashable]] = {}

    def dims_of(node: Node) -> list[Hashable]:
        if node not in known:
            is_target = isinstance(node, VariableNode) and node.side == "target"
            dims = [dim for name in ([] if is_target else names_read(obj, node)) for dim in _dims_of(obj, name, node)]
            children = node.positions.values() if isinstance(node, TakeNode) else node.children
            dims += [dim for child in children for dim in dims_of(child)]
            folded = (
                node.dims if isinstance(node, InnerNode) else node.features if isinstance(node, DistanceNode) else ()
            )
            known[node] = [dim for dim in dict.fromkeys(dims) if dim not in folded]
        return known[node]

    values = [value for value in (default if spec.value is None else spec.value, *others) if value is not None]
    for node in reversed(list(nodes(*values))):  # Children mostly come first, so that a long formula recurses little.
        dims_of(node)
    if not (dims := tuple(dict.fromkeys(dim for value in values for dim in dims_of(node_of(value))))):
        raise ValueError(f"over=... found no dimension in the value of xf.{spec.text()}")
    return dims
