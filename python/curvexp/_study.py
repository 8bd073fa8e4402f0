"""The results of a risk simulation."""

from __future__ import annotations

import math
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from ._risk import Plan


class Estimate(NamedTuple):
    """A simulated value and its standard error, which is infinite where none can be trusted."""

    value: Any
    se: Any


class RiskStudy:
    """The risks of some rules, all on the same simulated data.

    No replicate is dropped. A rule's risk is infinite if any loss was infinite, if it ever gave no
    density, or if the tail of its losses is too heavy for a mean.

    Attributes
    ----------
    rules : list of str
        The labels.
    n, replicates : int
        The size of a data set, and how many were drawn.
    method : {"mc", "qmc"}
        Random draws, or scrambled Sobol points.
    infinite, undefined : dict
        For each rule, how many replicates had an infinite loss, and how many had no density.
    tail_index : dict
        For each rule, the power ``a`` of a tail ``loss ** -a`` that is too heavy for a standard
        error, and otherwise infinity. A variance needs ``a > 2``, and a mean ``a > 1``.
    boundary : int
        How many MLEs lay on the boundary of the domain, if any rule uses the MLE.
    """

    def __init__(self, plan: Plan, report: tuple[Any, ...]) -> None:
        self._plan, self.rules, self.n = plan, list(plan.rules), plan.n
        self.replicates: int = report[0]
        self.method = "qmc" if report[1] else "mc"
        self._values, self._errors = np.reshape(report[2:4], (2, len(self.rules), -1))
        self.infinite: dict[str, int] = dict(zip(self.rules, report[4], strict=True))
        self.undefined: dict[str, int] = dict(zip(self.rules, report[5], strict=True))
        self.tail_index: dict[str, float] = dict(zip(self.rules, report[6], strict=True))
        self.boundary: int = report[7]

    def _index(self, rule: str) -> int:
        if rule not in self.rules:
            raise ValueError(f"the study has no rule {rule!r}; its rules are {self.rules}")
        return self.rules.index(rule)

    def _entry(self, first: str, second: str) -> Estimate:
        at = self._index(first), self._index(second)
        return Estimate(float(self._values[at]), float(self._errors[at]))

    def estimate(self, rule: str) -> Estimate:
        """The risk of one rule."""
        return self._entry(rule, rule)

    def difference(self, first: str, second: str) -> Estimate:
        """The first risk minus the second, paired by replicate. It is NaN if both are infinite."""
        found = self._entry(first, second)
        return Estimate(0.0, 0.0) if first == second else found

    @cached_property
    def _limits(self) -> list[float]:
        return self._plan.compile().limits()

    def limit(self, first: str, second: str) -> float:
        """What ``n**2`` times ``difference(first, second)`` tends to, from the model's geometry.

        It is NaN at a point without a geometry, and for a rule that the formula does not cover:
        ``Custom``, ``EmpiricalBayes``, and ``Plugin`` except for a normal's mean.
        """
        return self._limits[self._index(first)] - self._limits[self._index(second)]

    def _note(self, rule: str) -> str:
        counts = {"infinite loss": self.infinite[rule], "no density": self.undefined[rule]}
        notes = [f"{what} in {count:,} replicates" for what, count in counts.items() if count]
        value, se = self.estimate(rule)
        if math.isinf(se) and not notes:
            moment = "mean" if math.isinf(value) else "variance"
            notes.append(f"the losses have no {moment}: tail index {self.tail_index[rule]:.2f}")
        return "; ".join(notes)

    def _records(self, baseline: str | None) -> list[dict[str, Any]]:
        records = []
        for rule in self.rules:
            record: dict[str, Any] = {"rule": rule}
            record["risk"], record["se"] = self.estimate(rule)
            if baseline is not None:
                record["saving"], record["saving_se"] = self.difference(baseline, rule)
            for name in ["infinite", "undefined", "tail_index"]:
                record[name] = getattr(self, name)[rule]
            records.append(record)
        return records

    def to_frame(self, baseline: str | None = None) -> Any:
        """A DataFrame with a row for each rule, and its ``saving`` over a ``baseline`` rule."""
        import pandas

        return pandas.DataFrame(self._records(baseline))

    def __repr__(self) -> str:
        lines = [f"RiskStudy(n={self.n}, replicates={self.replicates}, method={self.method!r})"]
        for rule in self.rules:
            value, se = self.estimate(rule)
            label = f"{rule!s:{max(len(str(other)) for other in self.rules)}}"
            lines.append(f"  {label}  {value:.6g} +- {se:.2g}  {self._note(rule)}".rstrip())
        return "\n".join(lines)
