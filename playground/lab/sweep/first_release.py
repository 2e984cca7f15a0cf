"""Finds the runs that release 0.1.0 stored. Its keys knew a model by little more than its name."""

from playground.engines.base import STOCK_FAMILIES
from playground.lab.sweep.plan import Trial
from playground.lab.sweep.store import RunStore
from playground.models.files import ModelFiles
from playground.models.fingerprint import digest
from playground.settings.text import CONSTRAINTS

_OPTIONS = (
    *("device", "dtype", "quantization", "family", "adapter", "revision", "max_context", "cuda_graphs"),
    *("compile", "gpu_layers", "flash_attention", "gemma_runner"),
)
_HAD_NO_BOS_WHEN_RAW = ("dream", "dream-coder", "diffucoder")


def proven_key(store: RunStore, trial: Trial, files: ModelFiles) -> str | None:
    """The key of such a run, if its trace names the hub's present commit and it would end as it did then."""
    spec, request = files.spec, trial.request
    if (
        spec.source.is_local
        or files.adapters
        or request.kind != "text"
        or spec.options.quantization != "none"
    ):
        return None
    if request.settings.get("rule", "off") != "off" or request.settings.keys() & {"canvas", *CONSTRAINTS}:
        return None
    key = digest(
        trial.key, digest(spec.name, {name: getattr(spec.options, name) for name in _OPTIONS}, [], [])
    )
    if not (kept := store.get(key)):
        return None
    commit, family = (kept[0].made_with.get(name) for name in ("revision", "family"))
    has_changed = family in STOCK_FAMILIES or (request.raw and family in _HAD_NO_BOS_WHEN_RAW)
    return key if commit and commit == files.repository.revision and not has_changed else None
