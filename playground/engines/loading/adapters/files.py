"""Finds an adapter's files, in a folder or on the hub."""

from dataclasses import dataclass
from pathlib import Path
from typing import Any

from playground.engines.loading.repository import WEIGHT_FILES, Repository, split_file_name
from playground.errors import PlaygroundError
from playground.settings.adapters import Adapter
from playground.status import Progress

PEFT_CONFIG = "adapter_config.json"
DIFFUSERS_WEIGHTS = "pytorch_lora_weights.safetensors"
_PEFT_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_CHAT_TEMPLATE = "chat_template.jinja"
_OF_A_MODEL = (*WEIGHT_FILES, "model_index.json")


@dataclass(frozen=True)
class AdapterFiles:
    adapter: Adapter
    repository: Repository
    filename: str
    config: dict[str, Any] | None  # PEFT's. LoRAs for pictures are mostly one file, without it

    @property
    def path(self) -> Path:
        return self.repository.folder / self.filename

    @property
    def title(self) -> str:
        """With its weight, and without the folders above it."""
        return str(
            self.adapter._replace(name=self.adapter.stem) if self.repository.is_local else self.adapter
        )

    @property
    def chat_template(self) -> str | None:
        path = self.repository.folder / _CHAT_TEMPLATE
        return path.read_text(encoding="utf-8-sig", errors="replace") if path.is_file() else None

    def download(self) -> None:
        """The weights come last, so that with them at hand the network is not asked."""
        if not self.repository.holds(self.filename):
            self.repository.download([*self.repository.listing & {_CHAT_TEMPLATE}, self.filename])

    def unmergeable(self, cause: str) -> PlaygroundError:
        cure = "Merge it with peft, and name the result as the model"
        return PlaygroundError(f"The adapter {self.adapter.name} {cause}. {cure}.", "adapter")

    def mismatch(self, model: str, cause: str) -> PlaygroundError:
        base = (self.config or {}).get("base_model_name_or_path")
        cure = "Load it on the model that it was trained on" + (f", {base!s:.200}." if base else ".")
        return PlaygroundError(
            f"The adapter {self.adapter.name} does not fit {model}: {cause}. {cure}", "adapter"
        )


def is_adapter(repository: Repository) -> bool:
    """Trainers may leave a config.json beside an adapter, and an adapter's config beside a merged model."""
    found = repository.first_of(PEFT_CONFIG, "model_index.json", "config.json", DIFFUSERS_WEIGHTS)
    if found not in (PEFT_CONFIG, DIFFUSERS_WEIGHTS) or any(map(repository.holds, _OF_A_MODEL)):
        return False
    return any(map(repository.holds, _PEFT_WEIGHTS)) or repository.listing.isdisjoint(_OF_A_MODEL)


def find_adapter(adapter: Adapter, progress: Progress) -> AdapterFiles:
    """Only its config is fetched."""
    name, filename = split_file_name(adapter.name, "adapter")
    return adapter_in(Repository(name, progress, role="adapter"), adapter, filename)


def adapter_in(repository: Repository, adapter: Adapter, filename: str | None = None) -> AdapterFiles:
    filename = filename or repository.first_of(*_PEFT_WEIGHTS, DIFFUSERS_WEIGHTS) or _only_file(repository)
    folder, slash, own = filename.rpartition("/")
    if own not in _PEFT_WEIGHTS:
        if not own.endswith(".safetensors"):
            message = f"The adapter {adapter.name} is not a .safetensors file. Name one, or a PEFT folder."
            raise PlaygroundError(message, "adapter")
        return AdapterFiles(adapter, repository, filename, None)
    config = repository.read_json(repository.require(folder + slash + PEFT_CONFIG))
    files = AdapterFiles(adapter, repository, filename, config)
    if (kind := config.get("peft_type")) != "LORA":
        raise files.unmergeable(f"is of the type {kind!s:.40}, and only LoRA is merged here")
    return files


def base_of(files: AdapterFiles, progress: Progress) -> Repository:
    """The model that a PEFT adapter was trained on."""
    config = files.config or {}
    base, name = config.get("base_model_name_or_path"), files.adapter.name
    if not base or not isinstance(base, str):
        raise is_an_adapter(name)
    try:
        repository = Repository(base, progress, config.get("revision"))
        repository.require("model_index.json", "config.json")
    except PlaygroundError as error:
        cure = "Or name a copy of that as the model, and this as its adapter."
        raise type(error)(f"{name} is an adapter for {base:.200}. {error} {cure}", "model") from None
    return repository


def is_an_adapter(name: str) -> PlaygroundError:
    message = (
        f"{name} is an adapter, and not a whole model. Name its base as the model, and this as the adapter."
    )
    return PlaygroundError(message, "model")


def _only_file(repository: Repository) -> str:
    name = repository.name
    if repository.listing & {"config.json", "model_index.json"}:
        raise PlaygroundError(
            f"{name} is a whole model, and not an adapter. Name it as the model.", "adapter"
        )
    found = sorted(file for file in repository.listing if file.endswith(".safetensors"))
    if not found:
        raise PlaygroundError(f"{name} is not a whole adapter: it has no {_PEFT_WEIGHTS[0]}.", "adapter")
    if found[1:]:
        example = f"{name}{'/' if repository.is_local else ':'}{found[0]}"
        message = f"{name} has several files: {', '.join(found):.400}. Name one, as in {example}."
        raise PlaygroundError(message, "adapter")
    return found[0]
