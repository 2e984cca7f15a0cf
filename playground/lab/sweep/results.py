"""A sweep's cells, as far as they have been computed."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from functools import cached_property
from os import PathLike
from statistics import fmean
from typing import Any

from PIL.Image import Image

from playground import data_uris
from playground.frames import Record, Trace
from playground.lab import evaluation as quality
from playground.lab.prompt_files import Case
from playground.lab.sweep import files as sweep_files
from playground.lab.sweep.axes import label
from playground.lab.sweep.plan import GridSlot, SweepPlan, Trial
from playground.lab.sweep.plot import draw_plot

_THUMBNAIL = 256


@dataclass(eq=False)
class SweepCell:
    """One prompt with one value of each varied setting."""

    values: dict[str, Any]
    _case: Case = field(repr=False)
    _slot: GridSlot = field(repr=False)
    quality: float | None = None

    @property
    def prompt(self) -> str:
        return "\n".join(filter(None, (self._case.prompt, self._case.canvas)))

    @property
    def expected(self) -> tuple[str, ...]:
        return self._case.expected

    @property
    def trace(self) -> Trace | None:
        return self._slot.trial.trace

    @property
    def error(self) -> str | None:
        return self._slot.trial.error

    @property
    def exact(self) -> Trace | None:
        """The run that this one is held against, where there are no expected answers."""
        return self._slot.exact.trace if self._slot.exact else None

    def to_dict(self) -> dict[str, Any]:
        place = {"prompt": self._slot.case, "point": list(self._slot.point), "values": self.values}
        return place | {"quality": self.quality, "error": self.error} | (self._result if self.trace else {})

    @cached_property
    def _result(self) -> dict[str, Any]:
        assert self.trace
        return {
            "text": self.trace.text,
            "thumbnails": list(map(_thumbnail, self.trace.images)),
            "forward_passes": self.trace.usage.forward_passes,
            "seconds": round(self.trace.frames[-1].elapsed, 3),
            "finish_reason": self.trace.finish_reason,
        }

    def _score(self) -> None:
        if self.trace and self.expected:
            self.quality = float(quality.has_answer(self.trace, self.expected))
        elif self.trace and self.exact:
            self.quality = quality.agreement(self.trace, self.exact)
        self.to_dict()  # makes the thumbnails now, on the thread that may take its time


class Sweep:
    """The result of a sweep. While it runs, and after a stop, the cells that are left have no trace."""

    def __init__(self, plan: SweepPlan) -> None:
        self.plan = plan
        self.cells = [SweepCell(plan.values_at(s.point), plan.cases[s.case], s) for s in plan.slots]
        self.measure = "expected answers" if plan.has_expected else "agreement with the exact run"
        self.seed: int | None = plan.fixed.get("seed")
        self.total = len(plan.trials)  # with the exact runs
        self.status = "Starting"
        self.stopped = False

    @property
    def done(self) -> int:
        return sum(trial.ended for trial in self.plan.trials)

    @property
    def points(self) -> list[Record]:
        """For each combination of values, the means over the prompts that have a quality."""
        groups: dict[tuple[int, ...], list[SweepCell]] = {point: [] for point in self.plan.points}
        for cell in self.cells:
            if cell.quality is not None:
                groups[cell._slot.point].append(cell)
        return [
            Record(
                point=list(point),
                settings=self.plan.values_at(point),
                prompts=len(cells),
                quality=_mean(cell.quality for cell in cells),
                forward_passes=_mean(cell._result["forward_passes"] for cell in cells),
                seconds=_mean(cell._result["seconds"] for cell in cells),
            )
            for point, cells in groups.items()
        ]

    @property
    def warnings(self) -> list[str]:
        trials = self.plan.trials
        failures = [trial.error for trial in trials if trial.is_exact and trial.error]
        shown = {cell.error for cell in self.cells}
        notes = [
            f"An exact run failed, so its cells have no quality. {e}" for e in failures if e not in shown
        ]
        notes += [warning for trial in trials if trial.trace for warning in trial.trace.warnings]
        if self.plan.has_expected and (count := sum(not case.expected for case in self.plan.cases)):
            notes.append(f"Prompts without an expected answer are left out of the quality: {count}.")
        return list(dict.fromkeys(notes))

    def to_dict(self) -> dict[str, Any]:
        """Plain data, without the traces."""
        first_cells = self.cells[:: len(self.plan.points)]
        return {
            "kind": self.plan.kind,
            "axes": [{"name": axis.name, "labels": list(map(label, axis.values))} for axis in self.plan.axes],
            "prompts": [{"text": cell.prompt, "expected": list(cell.expected)} for cell in first_cells],
            "cells": [cell.to_dict() for cell in self.cells],
            "points": [dict(point) for point in self.points],
            "plot": self.to_svg(),
            "warnings": self.warnings,
            **{
                name: getattr(self, name)
                for name in ("measure", "seed", "done", "total", "status", "stopped")
            },
        }

    def to_csv(self) -> str:
        """One row for each cell that has ended."""
        shared = {"seed": self.seed, "measure": self.measure}
        pairs = zip(self.cells, self.plan.slots, strict=True)
        rows = (
            slot.trial.weights._asdict() | shared | _row(cell) for cell, slot in pairs if slot.trial.ended
        )
        return sweep_files.csv_text((axis.name for axis in self.plan.axes), rows)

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

    def record(self, trial: Trial, trace: Trace) -> None:
        trial.trace = trace
        for cell in self.cells:
            if trial in (cell._slot.trial, cell._slot.exact):
                cell._score()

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


def _row(cell: SweepCell) -> dict[str, Any]:
    row: dict[str, Any] = {"prompt": cell.prompt, "expected": " | ".join(cell.expected), "error": cell.error}
    if trace := cell.trace:
        row |= {
            "text": trace.text,
            "quality": None if cell.quality is None else round(cell.quality, 4),
            "forward_passes": trace.usage.forward_passes,
            "completion_tokens": trace.usage.completion_tokens,
            "seconds": round(trace.frames[-1].elapsed, 3),
            "finish_reason": trace.finish_reason,
            "model": trace.model,
        }
    return row | {name: label(v) if isinstance(v, bool | list) else v for name, v in cell.values.items()}
