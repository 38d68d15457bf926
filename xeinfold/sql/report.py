"""What `explain_folds` gives."""

from __future__ import annotations

import textwrap
from dataclasses import dataclass, field

from ..explain.report import Plan


@dataclass(frozen=True)
class Report:
    """What `Context.explain_folds` found: a `Plan` for each part that the kernels run, and why not more."""

    folds: list[Plan]
    declined: list[str]
    _fused_parts: list[str] = field(default_factory=list)  # one for each of `folds`
    _declined_parts: dict[str, list[str]] = field(default_factory=dict)  # by the reason

    def __repr__(self) -> str:
        lines = []
        for part, plan in zip(self._fused_parts or [""] * len(self.folds), self.folds, strict=True):
            lines += [f"fused     {part}", textwrap.indent(repr(plan), " " * 10)]
        for reason in self.declined:
            lines.append(
                "declined  " + f"\n{' ' * 10}".join([*self._declined_parts.get(reason, ()), f"reason: {reason}"])
            )
        return "\n".join(lines)
