"""Finds an adapter's files, in a folder or on the hub."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from playground.errors import PlaygroundError
from playground.models.repository import WEIGHT_FILES, Repository
from playground.models.spec import AdapterSpec, Source
from playground.settings.adapters import Adapter
from playground.status import Progress

PEFT_CONFIG = "adapter_config.json"
DIFFUSERS_WEIGHTS = "pytorch_lora_weights.safetensors"
_PEFT_WEIGHTS = ("adapter_model.safetensors", "adapter_model.bin")
_CHAT_TEMPLATE, _TOKENIZER_CONFIG = _TEMPLATE_FILES = ("chat_template.jinja", "tokenizer_config.json")
_OF_A_MODEL = (*WEIGHT_FILES, "model_index.json")


@dataclass(frozen=True)
class AdapterFiles:
    adapter: Adapter  # under its label
    repository: Repository
    filename: str
    config: dict[str, Any] | None  # PEFT's. LoRAs for pictures are mostly one file, without it

    @property
    def path(self) -> Path:
        return self.repository.folder / self.filename

    @property
    def base(self) -> Source | None:
        """The model that its config says it was trained on."""
        name = (self.config or {}).get("base_model_name_or_path")
        if not name or not isinstance(name, str):
            return None
        source = Source.parse(name)
        return source.labelled(source.last_part) if source.is_local else source

    @property
    def title(self) -> str:
        """With its weight."""
        return str(self.adapter)

    @property
    def chat_template(self) -> str | dict[str, str] | None:
        """Older trainers keep it in the tokenizer's config, as a text or as a list of named ones."""
        if (path := self.repository.folder / _CHAT_TEMPLATE).is_file():
            return path.read_text(encoding="utf-8-sig", errors="replace")
        if not self.repository.holds(_TOKENIZER_CONFIG):
            return None
        found: str | list[Any] | None = self.repository.read_json(_TOKENIZER_CONFIG).get("chat_template")
        return {one["name"]: one["template"] for one in found} if isinstance(found, list) else found

    def download(self) -> None:
        """The weights come last, so that with them at hand the network is not asked."""
        if not self.repository.holds(self.filename):
            self.repository.download([*self.repository.listing & set(_TEMPLATE_FILES), self.filename])

    def unmergeable(self, cause: str) -> PlaygroundError:
        cure = "Merge it with peft, and name the result as the model"
        return PlaygroundError(f"The adapter {self.adapter.name} {cause}. {cure}.", "adapter")

    def mismatch(self, model: str, cause: str) -> PlaygroundError:
        cure = "Load it on the model that it was trained on" + (
            f", {self.base.label:.200}." if self.base else "."
        )
        return PlaygroundError(
            f"The adapter {self.adapter.name} does not fit {model}: {cause}. {cure}", "adapter"
        )


def is_adapter(repository: Repository) -> bool:
    """Trainers may leave a config.json beside an adapter, and an adapter's config beside a merged model."""
    found = repository.first_of(PEFT_CONFIG, "model_index.json", "config.json", DIFFUSERS_WEIGHTS)
    if found not in (PEFT_CONFIG, DIFFUSERS_WEIGHTS) or any(map(repository.holds, _OF_A_MODEL)):
        return False
    return any(map(repository.holds, _PEFT_WEIGHTS)) or repository.listing.isdisjoint(_OF_A_MODEL)


def value_for_layer(patterns: dict[str, Any], layer: str, usual: Any) -> Any:
    """As peft reads rank_pattern and alpha_pattern: a key is a regex for the end of a layer's name."""
    return next((value for key, value in patterns.items() if re.fullmatch(rf"(.*\.)?({key})", layer)), usual)


def find_adapter(adapter: AdapterSpec, progress: Progress) -> AdapterFiles:
    """Only its config is fetched."""
    return adapter_in(Repository(adapter.source, progress, role="adapter"), adapter)


def adapter_in(repository: Repository, spec: AdapterSpec) -> AdapterFiles:
    adapter, filename = Adapter(spec.source.label, spec.weight), spec.source.filename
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
    base, name = files.base, files.adapter.name
    if base is None:
        raise is_an_adapter(name)
    try:
        repository = Repository(base, progress, config.get("revision"))
        repository.require("model_index.json", "config.json")
    except PlaygroundError as error:
        cure = "Or name a copy of that as the model, and this as its adapter."
        raise type(error)(f"{name} is an adapter for {base.label:.200}. {error} {cure}", "model") from None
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
