"""The running kernel: a stream kernel that writes its results on the way, so each target continues the one before."""

from __future__ import annotations

from ..ir import BOOL
from ..tiling.strategies.running import Running
from .expressions import Site
from .stream import StreamKernel


class RunningKernel(StreamKernel):
    program: Running

    def fold_sources(self, site: Site) -> None:
        code, program, site = self.code, self.program, self.computed_ahead(site, self.exprs)
        done = code.local(0)
        with code.loop(0, self.sizes[program.carried_along]) as position:
            target = site.at({program.carried_along: position})
            stop = target.value(program.stops) - self.header["origin"]
            with code.loop(done.get(), stop) as source:
                self.fold_source(target.at({self.last: source}), code.value(True, BOOL))
            done.set(stop)
            with self.vectors() as at:
                self.finish_states(target.at(spread=self.lanes.vector(at)), self.split(self.state(at)))
