"""Which variables of a Dataset an aggregate with no operand takes, and which pass through."""

from __future__ import annotations

from collections.abc import Hashable, Iterator, Mapping

import xarray as xr

from ..catalog.aggregates import Takes
from ..formula.aggregates import AggregateSpec
from ..formula.bins import Bins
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
from . import attributes, sphere
from .request import Grouped, Request
from .scope import Labelled, look_up


def _named(obj: Labelled, node: Node) -> list[Name]:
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
        node: [dim for name in _named(obj, node) for dim in _dims_of(obj, name, node) if dim not in features]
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
        return (obj.variables if isinstance(obj, xr.Dataset) else obj.coords.variables)[name].dims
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
            dims = [dim for name in ([] if is_target else _named(obj, node)) for dim in _dims_of(obj, name, node)]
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


def aggregated_names(request: Request, spec: AggregateSpec) -> list[Hashable]:
    ds = request.obj
    assert isinstance(ds, xr.Dataset)
    for dim in request.over:
        if dim not in ds.dims:
            raise ValueError(f"over names {dim!r}, which is not a dimension; there are {list(ds.dims)}")
    serving = attributes.describing_names(ds)
    if spec.declared.takes in (Takes.FLOATS, Takes.SUMMANDS):  # Flags can be picked and counted, but not added.
        serving |= attributes.flag_names(ds)
    operands = spec.operands.values()
    binned = [Operand(key.body) for key in request.by if isinstance(key, Bins)]
    keys = [key.name if isinstance(key, Grouped) else key for key in request.by if not isinstance(key, Bins)]
    for name in [*(name for node in nodes(request.where, *operands, *binned) for name in _named(ds, node)), *keys]:
        if not isinstance(name, xr.DataArray):
            serving |= {name, str(name).rsplit(".", 1)[0]}
        elif name.name in ds.data_vars and _is_from(name, ds):
            serving.add(name.name)
    names = []
    for name, variable in ds.data_vars.items():
        along = [dim for dim in request.over if dim in variable.dims]
        if name in serving or variable.dtype.kind not in "biufc" or not along:
            continue
        if len(along) < len(request.over) and not request.over_all:
            raise ValueError(
                f"{name!r} has only {along} of over={list(request.over)}. "
                "Drop it, or make it a coordinate with set_coords."
            )
        names.append(name)
    if not names:
        message = f"the Dataset has no numeric variable along over={list(request.over)} to aggregate"
        if aside := [name for name in ds.data_vars if name in serving]:
            message += (
                f", besides {aside}, which serve as weights, masks, labels, flags or bounds. Call it on a DataArray."
            )
        raise ValueError(message)
    return names


def _is_from(array: xr.DataArray, ds: xr.Dataset) -> bool:
    """Whether `array` is the Dataset's variable, and not something computed from it that kept its name."""
    own = ds.variables[array.name]
    if own.dtype != array.dtype or own.sizes != array.sizes:
        return False
    if own.chunks is None and array.chunks is None:
        return bool(own.transpose(*array.dims).equals(array.variable))
    # Lazy values cannot be compared now. With one side lazy, the same name, shape and type must do.
    return own.chunks is None or array.chunks is None or own.transpose(*array.dims).data.name == array.data.name


def _replaced_dims(ds: xr.Dataset, onto: Labelled | None, over: tuple[Hashable, ...]) -> set[Hashable]:
    """The dimensions of `over` along which `onto` has other places than `ds`."""
    if onto is None:
        return set()
    theirs = onto.variables if isinstance(onto, xr.Dataset) else onto.coords.variables
    bounds = sphere.bounds_names(onto).intersection(theirs) if sphere.bounds_names(ds) else set()

    def is_same(dim: Hashable) -> bool:
        labels = [name for name, variable in theirs.items() if dim in variable.dims and name in onto.coords]
        labels += [name for name in bounds if dim in theirs[name].dims]
        return (
            dim in ds.coords
            and dim in labels
            and all(name in ds.variables and ds.variables[name].equals(theirs[name]) for name in labels)
        )

    return {dim for dim in over if not is_same(dim)}


def assemble(request: Request, results: Mapping[Hashable, xr.DataArray]) -> xr.Dataset:
    """The results, beside the variables whose dimensions survive unchanged."""
    ds = request.obj
    assert isinstance(ds, xr.Dataset)
    folded = xr.Dataset(results)
    onto = request.onto
    changed = {dim for dim in request.over if dim not in folded.dims} | _replaced_dims(ds, onto, request.over)
    changed |= {dim for dim in ds.dims if dim in folded.dims and not ds[dim].variable.equals(folded[dim].variable)}
    stays = [
        name
        for name, variable in ds.variables.items()
        if name not in folded.variables and name not in folded.dims and not changed.intersection(variable.dims)
    ]
    passing = ds.drop_vars([name for name in ds.variables if name not in stays])
    merged = folded.merge(passing, compat="override", join="override")
    if isinstance(onto, xr.Dataset):
        for name in sphere.bounds_names(merged).intersection(onto.variables).difference(merged.variables):
            (merged.coords if name in onto.coords else merged)[name] = onto.variables[name]
    order = [name for name in ds.data_vars if name in merged.data_vars]
    return merged[[*order, *(name for name in merged.variables if name not in order)]]
