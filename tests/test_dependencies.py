"""The private parts of other libraries that we use. When a release changes one, the test with its name fails."""

import ast
import ctypes
import inspect
from unittest import mock

import dask.array as da
import datafusion
import numpy as np
import pandas as pd
import pyarrow as pa
import xarray as xr
import xarray_sql
from dask import graph_manipulation
from llvmlite import ir as ll
from support import series
from test_structure import MODULES, defined_names, is_private, nodes

import xeinfold as xf
from xeinfold.arrays import empty_chunk
from xeinfold.bind.held import held_by, is_on_disk
from xeinfold.kernels import backend, machine
from xeinfold.run.rereads import read_again
from xeinfold.sql import host, wire

# For each private name, and each module that is not a public API, the one module of ours that uses it.
HOMES = {
    "kernels/backend.py": {"numba.core.codegen", "numba.core.compiler_lock", "_get_compiled_object"},
    "bind/held.py": {"_data", "_in_memory"},
    "arrays.py": {"_meta"},
    "run/rereads.py": {"dask.array.chunk", "dask.blockwise"},
    "sql/host.py": {"datafusion._internal", "xarray_sql._native", "xarray_sql.df", "_ensure_default_indexes"},
    "sql_bridge.py": {"_from_dataset", "_registered_datasets"},
}
UNDOCUMENTED = ("numba.", "dask.array.chunk", "dask.blockwise", "xarray.core", "xarray.namedarray", "xarray_sql.df")


def borrowed(tree):
    attributes = nodes(tree, ast.Attribute)
    # What is read from `self` or `super()` is the class's own, or a base class's.
    foreign = {node.attr for node in attributes if ast.unparse(node.value) == "super()"} & HOMES["sql_bridge.py"]
    names = {node.attr for node in attributes} - defined_names(tree) - {"_replace", "_asdict", "_fields", "_make"}
    calls = [node for node in nodes(tree, ast.Call) if ast.unparse(node.func) in ("getattr", "hasattr")]
    names |= {call.args[1].value for call in calls if isinstance(call.args[1], ast.Constant)}
    for node in nodes(tree, ast.ImportFrom):
        if not node.level:
            names |= {alias.name for alias in node.names}
            if node.module.startswith(UNDOCUMENTED) or any(map(is_private, node.module.split("."))):
                foreign.add(node.module)
    return foreign | set(filter(is_private, names))


def test_each_private_part_is_used_in_one_module():
    assert {name: found for name, tree in MODULES.items() if (found := borrowed(tree))} == HOMES


def test_numba_code_generator_calls_our_overrides_and_gives_an_object_file():
    def write(module):
        function = ll.Function(module, ll.FunctionType(ll.IntType(64), []), "seven")
        ll.IRBuilder(function.append_basic_block()).ret(ll.IntType(64)(7))

    with mock.patch.object(backend._Library, "_optimize_final_module") as skipped:
        machine.load(backend.machine_code("seven", write))
    assert skipped.call_count == 1
    assert ctypes.CFUNCTYPE(ctypes.c_int64)(machine.address_of("seven"))() == 7
    other = machine.cpu()._replace(name="generic", features="")
    with mock.patch.object(backend, "cpu", return_value=other):
        assert backend._Codegen("other").magic_tuple() == other


def test_xarray_variable_data_and_in_memory(tmp_path):
    x = series([1.0, 2.0], t=[3, 4]).rename("x")
    assert held_by(x.variable) is x.data
    assert isinstance(held_by(x.t.variable), pd.Index)
    x.to_netcdf(tmp_path / "x.nc")
    with xr.open_dataarray(tmp_path / "x.nc") as opened:
        assert not isinstance(held_by(opened.variable), np.ndarray)
        assert is_on_disk(opened.variable)
        assert not is_on_disk(opened.chunk().variable)
        assert not is_on_disk(opened.load().variable)


def test_dask_array_meta():
    chunk = empty_chunk(da.ma.masked_array(da.ones((4, 4), dtype="float32")))
    assert (type(chunk), chunk.dtype, chunk.shape) == (np.ma.MaskedArray, "float32", (0, 0))


def test_dask_blockwise_layers_and_their_getters(tmp_path):
    stored = np.lib.format.open_memmap(tmp_path / "x.npy", "w+", "int32", (6,))
    stored[:] = range(6)
    x = da.from_array(stored, 2, name="stored").astype("float64") + 1
    again = read_again(x, 1)
    assert again.name != x.name
    assert again.compute().tolist() == [1, 2, 3, 4, 5, 6]


def test_dask_layer_clone_and_chunks_bind():
    total = series([1.0, 2.0]).chunk(1).einfold.fold(xf.sum(), over="t").data
    ran = []
    first = da.ones(1).map_blocks(lambda block: ran.append(True) or block, meta=np.empty(0))
    bound = graph_manipulation.bind(total, first)
    assert bound.name != total.name
    assert (bound.compute(), ran) == (3, [True])


def test_xarray_sql_default_indexes_and_resolve_chunks():
    scanned = host.as_scanned(xr.Dataset({"x": ("t", np.ones(5))}))
    assert list(scanned.indexes["t"]) == [0, 1, 2, 3, 4]
    assert host.as_scanned(scanned) is scanned
    assert host.partitions(scanned, {"t": 2}) == {"t": (2, 2, 1)}


def test_xarray_sql_lazy_arrow_stream_table():
    rows, context = pa.record_batch({"a": [1, 2], "b": [3, 4]}), datafusion.SessionContext()
    frame = host.lazy_rows(context, rows.schema, lambda names: iter([rows.select(names)]))
    assert frame.select("b").to_pydict() == {"b": [3, 4]}


def test_xarray_sql_context_from_dataset_and_registered_datasets():
    ours, theirs = (inspect.signature(kind._from_dataset).parameters for kind in (xf.Context, xarray_sql.Context))
    assert list(ours) == list(theirs)
    with mock.patch.object(host, "as_scanned", wraps=host.as_scanned) as overridden:
        context = xf.Context().from_dataset("a", xr.Dataset({"x": ("t", [1.0])}), chunks={"t": 1})
    assert overridden.call_count == 1
    assert list(context._registered_datasets) == ["a"]


def test_datafusion_raw_expr_and_protobuf_field_numbers():
    context = datafusion.SessionContext()
    context.from_pydict({"x": [1.0]}, "a")
    plan = context.sql("SELECT SUM(CAST(x AS SMALLINT)) FILTER (WHERE x > 0) FROM a").logical_plan()
    (call,) = plan.inputs()[0].to_variant().aggregate_exprs()
    assert isinstance(call, host.RawExpr)
    assert wire.filter_of(call).variant_name() == "BinaryExpr"
    assert wire.cast_type(datafusion.col("x").cast(pa.int16()).expr) == "int16"
    assert wire.stored_partitions(context.table("a").execution_plan().to_bytes())
