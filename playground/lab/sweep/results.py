"""A sweep's cells, as far as they have been computed."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from html import escape
from os import PathLike
from statistics import fmean
from typing import Any

from PIL.Image import Image

from playground import data_uris
from playground.errors import PlaygroundError
from playground.frames import Record, Trace
from playground.lab import evaluation
from playground.lab.cases import Case
from playground.lab.grading import Grade, mark
from playground.lab.grading.answers import final
from playground.lab.sweep import files as sweep_files
from playground.lab.sweep.axes import label
from playground.lab.sweep.plan import GridSlot, Result, SweepPlan, Trial
from playground.lab.sweep.plot import draw_plot
from playground.lab.sweep.store import RunStore
from playground.traces.notebook import framed

_THUMBNAIL = 256
_CELLS_IN_A_NOTEBOOK = 200


@dataclass(eq=False, slots=True)
class SweepCell:
    """One prompt with one value of each varied setting."""

    values: dict[str, Any]
    _case: Case = field(repr=False)
    _slot: GridSlot = field(repr=False)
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
    def text(self) -> str | None:
        return self._result.text if self._result else None

    @property
    def trace(self) -> Trace | None:
        """It is read from disk each time."""
        return self._trace_of(self._slot.trial)

    @property
    def exact(self) -> Trace | None:
        """The run that this one is held against, where there are no expected answers."""
        return self._trace_of(self._slot.exact)

    def to_dict(self) -> dict[str, Any]:
        place = {"prompt": self._slot.case, "point": list(self._slot.point), "values": self.values}
        verdict = {"quality": self.quality, "answer": self.answer, "error": self.error}
        return place | verdict | (self._result._asdict() if self._result else {})

    @property
    def _result(self) -> Result | None:
        return self._slot.trial.result

    def _trace_of(self, trial: Trial | None) -> Trace | None:
        kept = self._store.get(trial.key) if trial and trial.result else None
        return kept[0] if kept else None


class Sweep:
    """The result of a sweep. While it runs, and after a stop, the cells that are left have no trace."""

    def __init__(self, plan: SweepPlan, store: RunStore | None = None) -> None:
        self.plan, self.store = plan, store or RunStore()
        values = {point: plan.values_at(point) for point in plan.points}
        self.cells = [SweepCell(values[s.point], plan.cases[s.case], s, self.store) for s in plan.slots]
        self.changed: list[int] = []  # the index of a cell, each time that one changes
        self.measure = "expected answers" if plan.is_graded else "agreement with the exact run"
        self.seed: int | None = plan.fixed.get("seed")
        self.total, self.done = len(plan.trials), 0  # with the exact runs
        self.resumed = 0  # those that were found in the store
        self.status = "Starting"
        self.stopped = False
        self._warnings = dict.fromkeys(plan.warnings)
        self._cells_of: dict[Trial, list[int]] = {}
        for index, slot in enumerate(plan.slots):
            for trial in filter(None, {slot.trial, slot.exact}):
                self._cells_of.setdefault(trial, []).append(index)

    @property
    def points(self) -> list[Record]:
        """For each combination of values, the means over the prompts that have a quality."""
        points, count = [], len(self.plan.points)
        for first, point in enumerate(self.plan.points):
            cells = [cell for cell in self.cells[first::count] if cell.quality is not None]
            results = [cell._result for cell in cells if cell._result]
            quality = _mean(cell.quality for cell in cells)
            interval = None if quality is None else list(evaluation.wilson_interval(quality, len(cells)))
            points.append(
                Record(
                    point=list(point),
                    settings=self.plan.values_at(point),
                    prompts=len(cells),
                    quality=quality,
                    interval=interval,
                    forward_passes=_mean(result.forward_passes for result in results),
                    seconds=_mean(result.seconds for result in results),
                )
            )
        return points

    @property
    def best(self) -> Record | None:
        """The point with the highest quality, and among equals the fewest passes. None if all have none."""
        return _best(self.points)

    @property
    def verdict(self) -> str:
        """The best point in a sentence, which says so where its lead may be luck."""
        return self._verdict(self.points)

    @property
    def warnings(self) -> list[str]:
        failures = [trial.error for trial in self.plan.trials if trial.is_exact and trial.error]
        shown = {cell.error for cell in self.cells}
        notes = [
            f"An exact run failed, so its cells have no quality. {e}" for e in failures if e not in shown
        ]
        unscored = sum(not case.expected for case in self.plan.cases)
        if self.plan.is_graded and unscored and not callable(self.plan.scorer):
            notes.append(f"Prompts without an expected answer are left out of the quality: {unscored}.")
        if self._is_its_own_measure:
            notes.append("These are the exact runs, so they agree with themselves. Give expected answers.")
        return list(dict.fromkeys([*notes, *self._warnings]))

    @property
    def _is_its_own_measure(self) -> bool:
        return all(slot.trial is slot.exact for slot in self.plan.slots)

    def summary(self) -> dict[str, Any]:
        """The sweep as a whole, as plain data. It does not grow with the prompts."""
        points = self.points
        best = _best(points)
        return {
            "kind": self.plan.kind,
            "axes": [{"name": axis.name, "labels": list(map(label, axis.values))} for axis in self.plan.axes],
            "points": [dict(point) for point in points],
            "best": best and dict(best),
            "verdict": self._verdict(points),
            "plot": draw_plot(self.plan.axes, points, self.measure),
            "warnings": self.warnings,
            **{
                name: getattr(self, name)
                for name in ("measure", "seed", "done", "total", "status", "stopped")
            },
        }

    def to_dict(self) -> dict[str, Any]:
        """Plain data, without the traces."""
        prompts = [{"text": case.text, "expected": _finals(case)} for case in self.plan.cases]
        return self.summary() | {"prompts": prompts, "cells": [cell.to_dict() for cell in self.cells]}

    def to_records(self) -> list[dict[str, Any]]:
        """A row for each cell that has ended, as `pandas.DataFrame` takes them."""
        shared = {"seed": self.seed, "measure": self.measure}
        return [shared | _row(cell) for cell in self.cells if cell._slot.trial.ended]

    def to_csv(self) -> str:
        return sweep_files.csv_text([axis.name for axis in self.plan.axes], self.to_records())

    def to_svg(self) -> str:
        """The plot of quality against forward passes."""
        return draw_plot(self.plan.axes, self.points, self.measure)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the table as .csv, the plot as .svg, or the grid with both as .html."""
        target = sweep_files.check_target(path)
        makers = {".csv": self.to_csv, ".svg": self.to_svg, ".html": self._to_html}
        sweep_files.write(target, makers[target.suffix.lower()]())

    def _to_html(self) -> str:
        return sweep_files.html_text(self.to_dict() | {"csv": self.to_csv()})

    def _repr_html_(self) -> str:
        plot = f'<div style="max-width: 560px; color: black">{self.to_svg()}</div>'
        plot += f"<p>{escape(self.status)}. {escape(self.verdict)}</p>"
        if len(self.cells) > _CELLS_IN_A_NOTEBOOK:  # a large grid would make the notebook's file huge
            return plot
        return f"{plot}<details><summary>Cells</summary>{framed(self._to_html(), 'Sweep', 640)}</details>"

    def record(self, trial: Trial, trace: Trace, seconds: float) -> None:
        try:
            self.store.put(trial.key, trace, seconds)
        except PlaygroundError as error:
            self.fail(trial, str(error))
        else:
            self._finish(trial, trace, seconds)

    def resume(self, trial: Trial) -> None:
        """Take the run from the store, if it is there. It is scored afresh."""
        if kept := self.store.get(trial.key):
            self._finish(trial, *kept)
            self.resumed += 1

    def fail(self, trial: Trial, message: str) -> None:
        trial.error = message
        for index in self._cells_of[trial]:
            if self.cells[index]._slot.trial is trial:
                self.cells[index].error = message
                self.changed.append(index)
        self.done += 1

    def _finish(self, trial: Trial, trace: Trace, seconds: float) -> None:
        for index in self._cells_of[trial]:
            cell = self.cells[index]
            try:
                cell.quality, cell.answer = self._grade(cell, trial, trace) or (None, None)
            except PlaygroundError as error:
                cell.error = str(error)
        trial.result = Result(
            trace.text,
            list(map(_thumbnail, trace.images)),
            trace.usage.forward_passes,
            trace.usage.completion_tokens,
            round(seconds, 3),
            trace.finish_reason,
            trace.model,
        )
        self._warnings = self._warnings | dict.fromkeys(trace.warnings)
        self.changed += self._cells_of[trial]
        self.done += 1

    def _grade(self, cell: SweepCell, trial: Trial, trace: Trace) -> Grade | None:
        """`trial` has just ended with `trace`. It is the cell's own, its exact one, or both."""
        if cell.expected or callable(self.plan.scorer):
            return mark(evaluation.written_text(trace), cell.expected, self.plan.scorer)
        own = trace if trial is cell._slot.trial else cell.trace
        exact = trace if trial is cell._slot.exact else cell.exact
        return Grade(evaluation.agreement(own, exact)) if own and exact else None

    def _verdict(self, points: list[Record]) -> str:
        if not (best := _best(points)) or self._is_its_own_measure:
            return ""
        name = ", ".join(f"{name} {label(value)}" for name, value in best.settings.items())
        spread = " (95% interval {:.1%} to {:.1%})".format(*best.interval) if best.prompts > 1 else ""
        figures = f"{best.quality:.1%}{spread} in {best.forward_passes:.4g} passes."
        close = sum(p is not best and p.prompts > 1 and p.quality >= best.interval[0] for p in points)
        doubt = f" Others within that interval: {close}." if close and self.plan.is_graded else ""
        return f"Best: {name}, with {figures}{doubt}" if len(points) > 1 else f"Quality: {figures}"

    def announce(self, trial: Trial, detail: str = "") -> None:
        self.status = f"Run {self.done + 1} of {self.total}: {trial.label}" + (
            f" · {detail}" if detail else ""
        )

    def end(self) -> None:
        self.stopped = self.done < self.total
        failed = sum(trial.error is not None for trial in self.plan.trials)
        self.status = f"{'Stopped after' if self.stopped else 'Finished'} {self.done} of {self.total} runs"
        self.status += f"; {failed} failed" if failed else ""

    def __repr__(self) -> str:
        return f"Sweep(cells={len(self.cells)}, status={self.status!r})"


def _thumbnail(picture: Image) -> str:
    picture.thumbnail((_THUMBNAIL, _THUMBNAIL))
    # A small picture is shown enlarged, where losses would be seen.
    return data_uris.from_image(picture, "webp", quality=92, lossless=max(picture.size) < _THUMBNAIL)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return fmean(known) if known else None


def _best(points: list[Record]) -> Record | None:
    """By the sum and not the mean, so that a setting does not win by failing on the hard prompts."""
    scored = [point for point in points if point.quality]
    return max(scored, key=lambda p: (round(p.quality * p.prompts, 9), -p.forward_passes), default=None)


def _finals(case: Case) -> list[str]:
    return list(map(final, case.expected))


def _row(cell: SweepCell) -> dict[str, Any]:
    row = {
        "prompt": cell.prompt,
        "expected": " | ".join(_finals(cell._case)),
    } | cell._slot.trial.weights._asdict()
    if result := cell._result:
        row |= {name: value for name, value in result._asdict().items() if name != "thumbnails"}
    quality = None if cell.quality is None else round(cell.quality, 4)
    values = {name: label(v) if isinstance(v, bool | list | dict) else v for name, v in cell.values.items()}
    return row | {"answer": cell.answer, "quality": quality, "error": cell.error} | values
