"""A sweep's cells, as far as they have been computed."""

from contextlib import suppress
from html import escape
from itertools import combinations
from os import PathLike
from typing import Any

from PIL.Image import Image

from playground import data_uris
from playground.atomic import write_atomically
from playground.errors import PlaygroundError
from playground.frames import Record
from playground.lab import evaluation
from playground.lab.grading import Grade, mark
from playground.lab.grading.answers import final
from playground.lab.sweep import files as sweep_files
from playground.lab.sweep.axes import point_name
from playground.lab.sweep.cells import SweepCell
from playground.lab.sweep.paired import Paired, pair
from playground.lab.sweep.plan import Result, SweepPlan, Trial
from playground.lab.sweep.plot import draw_plot, draw_png, draw_sheet
from playground.lab.sweep.points import Pool, best_of, find_pool, pools_of
from playground.lab.sweep.store import RunStore
from playground.traces.export import framed
from playground.traces.trace import Trace

_THUMBNAIL = 256
_CELLS_IN_A_NOTEBOOK = 200
_POINTS_ALL_PAIRED = 12


class Sweep:
    """The result of a sweep. While it runs, and after a stop, the cells that are left have no trace."""

    def __init__(self, plan: SweepPlan, store: RunStore | None = None) -> None:
        self.plan, self.store = plan, store or RunStore()
        values = {place: plan.values_at(place) for place in plan.places}
        self.cells = [
            SweepCell(index, values[cell.place], plan.cases[cell.case], cell, self.store)
            for index, cell in enumerate(plan.cells)
        ]
        self._pools = pools_of(self.cells)
        self.changed: list[int] = []  # the index of a cell, each time that one changes
        measure = "expected answers" if plan.is_graded else "agreement with the exact run"
        self.measure = measure if plan.kind == "text" else None  # pictures are shown, and not scored
        self.seed: int | None = plan.fixed.get("seed")
        self.total, self.done = len(plan.trials), 0  # with the exact runs
        self.resumed = 0  # those that were found in the store
        self.status = "Starting"
        self.stopped = self._has_ended = False
        self._warnings = dict.fromkeys(plan.warnings)
        self._cells_of: dict[Trial, list[int]] = {}
        for index, cell in enumerate(plan.cells):
            for trial in filter(None, {cell.trial, cell.exact}):
                self._cells_of.setdefault(trial, []).append(index)

    @property
    def points(self) -> list[Record]:
        """For each combination of values, the means over its prompts and seeds."""
        return [pool.point() for pool in self._pools]

    @property
    def best(self) -> Record | None:
        """The point with the highest quality, and among equals the fewest passes. None if all have none."""
        return best_of(self.points)

    @property
    def verdict(self) -> str:
        """The best point in a sentence, which says so where its lead may be luck."""
        return self._verdict(self.points)

    def paired(self, a: Any, b: Any) -> Paired:
        """Whether a is better than b on the same prompts. Each is a variant's name or one of `points`."""
        if not self.measure:
            raise PlaygroundError("Pictures have no quality to compare. Look at the grid.", "paired")
        return pair(find_pool(self._pools, a), find_pool(self._pools, b), self.plan.is_graded)

    @property
    def pairs(self) -> list[Paired]:
        """Each point against each one before it. Of many points, each against the first."""
        pools = self._pools
        if len(pools) <= _POINTS_ALL_PAIRED:
            return self._pairs([(later, earlier) for earlier, later in combinations(pools, 2)])
        return self._pairs([(later, pools[0]) for later in pools[1:]])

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
        return all(cell.trial is cell.exact for cell in self.plan.cells)

    def summary(self) -> dict[str, Any]:
        """The sweep as a whole, as plain data. It does not grow with the prompts."""
        points = self.points
        best = best_of(points)
        return {
            "kind": self.plan.kind,
            "axes": [axis.to_dict() for axis in self.plan.axes],
            "points": [dict(point) for point in points],
            "best": best and dict(best),
            "verdict": self._verdict(points),
            "plot": draw_plot(self.plan.axes, points, self.measure) if self.measure else "",
            "warnings": self.warnings,
            **{
                name: getattr(self, name)
                for name in ("measure", "seed", "done", "total", "status", "stopped")
            },
        }

    def to_dict(self) -> dict[str, Any]:
        """Plain data, without the traces. It has the pairs once the sweep has ended."""
        prompts = [
            {"text": case.text, "expected": list(map(final, case.expected))} for case in self.plan.cases
        ]
        pairs = [one.to_dict() for one in self.pairs] if self._has_ended else []
        return self.summary() | {
            "prompts": prompts,
            "cells": [c.to_dict() for c in self.cells],
            "pairs": pairs,
        }

    def to_records(self) -> list[dict[str, Any]]:
        """A row for each cell that has ended, as `pandas.DataFrame` takes them."""
        return [{"measure": self.measure} | cell.to_row() for cell in self.cells if cell.plan.trial.ended]

    def to_csv(self) -> str:
        return sweep_files.csv_text([axis.name for axis in self.plan.axes], self.to_records())

    def to_svg(self) -> str:
        """The plot of quality against forward passes or, of pictures, their grid."""
        if not self.measure:
            return draw_sheet(self.plan.axes, self.cells)
        return draw_plot(self.plan.axes, self.points, self.measure)

    def to_png(self) -> bytes:
        """The grid of pictures, with its labels."""
        sweep_files.check_has_pictures(self.plan.kind)
        return draw_png(self.plan.axes, self.cells)

    def save(self, path: str | PathLike[str]) -> None:
        """Write the table as .csv, the plot as .svg, the grid with both as .html, or pictures as .png."""
        target = sweep_files.check_target(path)
        if target.suffix.lower() == ".png":
            write_atomically(target, self.to_png())
            return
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
            self.store.put(trial.stored_as, trace, seconds)
        except PlaygroundError as error:
            self.fail(trial, str(error))
        else:
            self._finish(trial, trace, seconds)

    def resume(self, trial: Trial) -> None:
        """Take the run from the store, if it is there. It is scored afresh."""
        if kept := self.store.get(trial.stored_as):
            self._finish(trial, *kept)
            self.resumed += 1

    def fail(self, trial: Trial, message: str) -> None:
        trial.error = message
        for index in self._cells_of[trial]:
            if self.cells[index].plan.trial is trial:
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
        if not self.measure:
            return None
        if cell.expected or callable(self.plan.scorer):
            return mark(evaluation.written_text(trace), cell.expected, self.plan.scorer)
        own = trace if trial is cell.plan.trial else cell.trace
        exact = trace if trial is cell.plan.exact else cell.exact
        return Grade(evaluation.agreement(own, exact)) if own and exact else None

    def _pairs(self, pools: list[tuple[Pool, Pool]]) -> list[Paired]:
        pairs = []
        for a, b in pools:
            with suppress(PlaygroundError):  # they have no scored prompt in common
                pairs.append(pair(a, b, self.plan.is_graded))
        return pairs

    def _verdict(self, points: list[Record]) -> str:
        if not (best := best_of(points)) or self._is_its_own_measure:
            return ""
        spread = " (95% interval {:.1%} to {:.1%})".format(*best.interval) if best.runs > 1 else ""
        figures = f"{best.quality:.1%}{spread} in {best.forward_passes:.4g} passes."
        if len(points) == 1:
            return f"Quality: {figures}"
        return f"Best: {point_name(best.settings)}, with {figures}{self._doubt(best)}"

    def _doubt(self, best: Record) -> str:
        if not (self._has_ended and self.plan.is_graded):
            return ""
        top = find_pool(self._pools, best)
        pairs = self._pairs([(top, pool) for pool in self._pools if pool is not top])
        if not (close := [one.b for one in pairs if not one.is_clear]):
            return ""
        named = "; ".join(close) if len(close) <= 3 else f"{len(close)} of the others"
        return f" The data cannot tell it apart from {named}."

    def announce(self, trial: Trial, detail: str = "") -> None:
        self.status = f"Run {self.done + 1} of {self.total}: {trial.label}" + (
            f" · {detail}" if detail else ""
        )

    def end(self) -> None:
        self.stopped, self._has_ended = self.done < self.total, True
        failed = sum(trial.error is not None for trial in self.plan.trials)
        self.status = f"{'Stopped after' if self.stopped else 'Finished'} {self.done} of {self.total} runs"
        self.status += f"; {failed} failed" if failed else ""

    def __repr__(self) -> str:
        return f"Sweep(cells={len(self.cells)}, status={self.status!r})"


def _thumbnail(picture: Image) -> str:
    picture.thumbnail((_THUMBNAIL, _THUMBNAIL))
    # A small picture is shown enlarged, where losses would be seen.
    return data_uris.from_image(picture, "webp", quality=92, lossless=max(picture.size) < _THUMBNAIL)
