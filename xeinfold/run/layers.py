"""Layers of a dask graph that make their tasks when they are asked for, and only those."""

from __future__ import annotations

import abc
import functools
import itertools
from collections.abc import Collection, Hashable, Iterator, Mapping, Sequence

from dask.base import clone_key
from dask.graph_manipulation import chunks
from dask.highlevelgraph import Layer, MaterializedLayer
from dask.task_spec import Alias, DataNode, Task, TaskRef
from dask.typing import Key

Graph = dict[Key, Task | DataNode | Alias]


class LazyLayer(Layer):
    has_legacy_tasks = False

    @abc.abstractmethod
    def output_keys(self) -> Iterator[Key]:
        """The keys that other layers may read."""

    @abc.abstractmethod
    def tasks(self, keys: Collection[Key]) -> Graph:
        """All that this layer must run for those of `keys` that are its own."""

    def __getstate__(self) -> dict[str, object]:
        return {name: value for name, value in vars(self).items() if name != "_everything"}

    @functools.cached_property
    def _everything(self) -> Graph:
        return self.tasks(list(self.output_keys()))

    def __getitem__(self, key: Key) -> Task | DataNode | Alias:
        return self._everything[key]

    def __iter__(self) -> Iterator[Key]:
        return iter(self._everything)

    def __len__(self) -> int:
        return len(self._everything)

    def is_materialized(self) -> bool:
        return "_everything" in vars(self)

    def get_output_keys(self) -> set[Key]:
        return set(self.output_keys())

    def cull(self, keys: set[Key], all_hlg_keys: Collection[Key]) -> tuple[Layer, Mapping[Key, set[Key]]]:
        tasks = self.tasks([key for key in keys if isinstance(key, tuple)])
        needs = {key: set(task.dependencies) for key, task in tasks.items()}
        return MaterializedLayer(tasks, annotations=self.annotations), needs

    def clone(self, keys: set[Key], seed: Hashable, bind_to: Key | None = None) -> tuple[Layer, bool]:
        """For `dask.graph_manipulation`. The inherited method renames neither inner keys nor those in a `Task`."""
        read = {key for task in self.values() for key in task.dependencies}
        renamed = {key: clone_key(key, seed) for key in (read & keys).union(self)}
        graph: Graph = {}
        is_bound = False
        for old, task in self.items():
            key = renamed[old]
            graph[key] = task.substitute({each: renamed[each] for each in task.dependencies & renamed.keys()}, key)
            if bind_to is not None and renamed.keys().isdisjoint(task.dependencies):
                graph[key], is_bound = Task(key, chunks.bind, graph[key], TaskRef(bind_to)), True
        return ListedLayer(graph, [renamed[key] for key in self.output_keys()]), is_bound


class ListedLayer(LazyLayer):
    """Tasks that are made already."""

    def __init__(self, graph: Graph, outputs: Sequence[Key]) -> None:
        super().__init__()
        self.graph, self.outputs = graph, outputs

    def output_keys(self) -> Iterator[Key]:
        return iter(self.outputs)

    def tasks(self, keys: Collection[Key]) -> Graph:
        found: Graph = {}
        wanted = list(keys)
        while wanted:
            if (key := wanted.pop()) in self.graph and key not in found:
                found[key] = self.graph[key]
                wanted += found[key].dependencies
        return found


class AliasLayer(LazyLayer):
    """The chunks of the array `target`, under another name. `counts` has their number along each axis."""

    def __init__(self, name: str, target: str, counts: Sequence[int]) -> None:
        super().__init__()
        self.name, self.target, self.counts = name, target, counts

    def output_keys(self) -> Iterator[Key]:
        return itertools.product([self.name], *map(range, self.counts))

    def tasks(self, keys: Collection[Key]) -> Graph:
        return {key: Alias(key, (self.target, *key[1:])) for key in keys if key[:1] == (self.name,)}
