"""A sweep from Python. `import playground` loads this file, so its imports wait for the call."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from functools import cache
from os import PathLike
from typing import TYPE_CHECKING, Any, Literal

if TYPE_CHECKING:
    from playground.lab.grading import Scorer
    from playground.lab.sweep.results import Sweep


def sweep(
    prompt: str = "",
    *,
    vary: Mapping[str, Iterable[Any] | str] | None = None,
    variants: Mapping[str, Mapping[str, Any]] | str | None = None,
    prompts: str | PathLike[str] | Sequence[Any] | None = None,
    expected: str | float | Sequence[str] | None = None,
    fill: bool | None = None,
    columns: Mapping[str, str | None] | None = None,
    template: str | None = None,
    shots: int | None = None,
    limit: int | None = None,
    encoding: str | None = None,
    scorer: Scorer = "auto",
    raw: bool = False,
    batch: int | None = None,
    replicas: int | None = None,
    ray_address: str | None = None,
    store: str | PathLike[str] | None = None,
    model: str | PathLike[str] | None = None,
    kind: Literal["text", "image"] | None = None,
    progress: Callable[[Sweep], object] | bool = True,
    **settings: Any,
) -> Sweep:
    """Run a prompt, or a file or list of `prompts`, with every combination of the values in `vary`.

    `vary` maps one or two settings to lists, ranges or text such as "2..32x2". `variants` maps names to
    settings of their own, and is one more axis. Seeds are repeats. `settings` are fixed, and may include
    those of `load`. `columns`, `template`, `shots` and `limit` are as in `read_prompts`, and `scorer` as in
    `grade`. Prompts with [MASK] holes are canvases, unless `fill` is False.

    Up to `batch` runs share a pass. The file `store` keeps each finished run, and a sweep that finds its runs
    there does not repeat them. `progress` is called with the sweep so far; True draws a bar in a terminal or
    a notebook. Ctrl-C returns what is finished.

    `replicas` spreads the runs over that many processes on Ray Serve, on this machine or at `ray_address`.
    """
    from playground.lab.sweep.plan import kind_from_files, plan_sweep
    from playground.lab.sweep.results import Sweep
    from playground.lab.sweep.store import RunStore
    from playground.lab.sweep.venues import on_its_own, open_pictures
    from playground.settings.description import validate, whole_number
    from playground.settings.loading import LoadOptions
    from playground.settings.replicas import ReplicaOptions
    from playground.status import progress_bar

    holding = {name: settings.pop(name, None) for name in LoadOptions.model_fields if name != "quantization"}
    options = validate(LoadOptions, holding)
    spread = validate(ReplicaOptions, {"replicas": replicas, "ray_address": ray_address})
    batch = None if batch is None else whole_number(batch, "batch", 1, 1024)
    opened = cache(lambda: RunStore(store))  # late, so that a sweep which is refused leaves no file
    plan = plan_sweep(
        prompt,
        vary,
        open_pictures(settings) | {"model": model},
        variants=variants,
        prompts=prompts,
        expected=expected,
        fill=fill,
        kind=kind,
        columns=columns,
        template=template,
        shots=shots,
        limit=limit,
        encoding=encoding,
        scorer=scorer,
        raw=raw,
        kind_of=kind_from_files,
        seed=lambda: opened().seed(),
    )
    result = Sweep(plan, opened())
    with progress_bar(shown=progress is True) as draw:
        report = progress if callable(progress) else lambda now: draw(now.status, now.done, now.total)
        on_its_own(result, options, spread, batch).run(report)
    return result
