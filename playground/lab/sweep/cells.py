"""One cell of a sweep's grid."""

from dataclasses import dataclass, field
from typing import Any

from playground.lab.cases import Case
from playground.lab.grading.answers import final
from playground.lab.sweep.axes import label
from playground.lab.sweep.plan import CellPlan, Result, Trial
from playground.lab.sweep.store import RunStore
from playground.traces.trace import Trace


@dataclass(eq=False, slots=True)
class SweepCell:
    """One prompt with one value of each axis."""

    index: int  # among the sweep's cells
    values: dict[str, Any]
    _case: Case = field(repr=False)
    plan: CellPlan = field(repr=False)
    _store: RunStore = field(repr=False)
    quality: float | None = None
    answer: str | None = None  # as the scorer read it from the text
    error: str | None = None

    @property
    def prompt(self) -> str:
        return self._case.text

    @property
    def expected(self) -> tuple[str, ...]:
        return self._case.expected

    @property
    def result(self) -> Result | None:
        return self.plan.trial.result

    @property
    def text(self) -> str | None:
        return self.result.text if self.result else None

    @property
    def trace(self) -> Trace | None:
        """It is read from disk each time."""
        return self._trace_of(self.plan.trial)

    @property
    def exact(self) -> Trace | None:
        """The run that a text is held against, where there are no expected answers."""
        return self._trace_of(self.plan.exact)

    def to_dict(self) -> dict[str, Any]:
        place = {"prompt": self.plan.case, "point": list(self.plan.place), "values": self.values}
        verdict = {"quality": self.quality, "answer": self.answer, "error": self.error}
        return place | verdict | (self.result._asdict() if self.result else {})

    def to_row(self) -> dict[str, Any]:
        trial = self.plan.trial
        row = {"seed": trial.request.settings["seed"], "prompt": self.prompt}
        row |= {"expected": " | ".join(map(final, self.expected))} | trial.weights._asdict()
        if self.result:
            row |= {name: value for name, value in self.result._asdict().items() if name != "thumbnails"}
        quality = None if self.quality is None else round(self.quality, 4)
        values = {
            name: label(v) if isinstance(v, bool | list | dict) else v for name, v in self.values.items()
        }
        return row | {"answer": self.answer, "quality": quality, "error": self.error} | values

    def _trace_of(self, trial: Trial | None) -> Trace | None:
        kept = self._store.get(trial.stored_as) if trial and trial.result else None
        return kept[0] if kept else None
