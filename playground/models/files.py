"""The files that a spec stands for: what kind of model they make, and their fingerprint."""

import re
from dataclasses import dataclass
from pathlib import Path
from typing import Literal

from playground.errors import PlaygroundError
from playground.models import adapters
from playground.models.fingerprint import checksums, digest, files_in
from playground.models.repository import Repository
from playground.models.spec import SINGLE_FILES, AdapterSpec, ModelSpec
from playground.status import Progress, ignore_progress

_GGUF_PART = re.compile(r"(?P<stem>.*)-\d{5}-of-(?P<count>\d{5})\.gguf")


@dataclass(frozen=True)
class ModelFiles:
    spec: ModelSpec
    repository: Repository  # the base's, where the spec names an adapter as its model
    adapters: list[adapters.AdapterFiles]
    companions: list[Repository]

    @property
    def kind(self) -> Literal["text", "image"]:
        """A GGUF file may make pictures too, which `recognition.kind_of` reads in its header."""
        if self.spec.source.filename:
            return "text" if self.spec.is_gguf_file else "image"
        return "image" if is_pipeline(self.repository) else "text"

    def fingerprint(self) -> str:
        """Of the files that are on this machine now. How the model is held does not count."""
        try:
            parts: list[object] = [self._own_checksums()]
            if self.companions:  # in any order
                parts.append(sorted(checksums(map(_path_of, self.companions))))
            for files in self.adapters:
                beside = files_in(files.path.parent) if files.config else []
                parts.append((files.adapter.weight, checksums(dict.fromkeys([files.path, *beside]))))
        except OSError as error:
            raise PlaygroundError(
                f"A file of {self.spec.label} cannot be read: {error.strerror}.", "model"
            ) from None
        return digest(*parts)

    def _own_checksums(self) -> object:
        repository, filename = self.repository, self.spec.source.filename
        if filename and not repository.holds(filename):
            raise PlaygroundError(f"{self.spec.label} has not been downloaded.", "model")
        named: list[Path] = []
        if filename:  # its name does not count, so it may be renamed
            named = [repository.folder / part for part in parts_of(filename)]
            if self.spec.is_gguf_file or not repository.holds("model_index.json"):
                return checksums(named)
        parts = repository.read_json("model_index.json") if is_pipeline(repository) else {}
        folder = repository.folder
        paths = [path for part in ("", *sorted(parts)) for path in files_in(folder / part)]
        return [path.relative_to(folder).as_posix() for path in paths], checksums([*paths, *named])


def find_files(spec: ModelSpec, progress: Progress = ignore_progress) -> ModelFiles:
    """Only configs are fetched."""
    found = [adapters.find_adapter(adapter, progress) for adapter in spec.adapters]
    repository = Repository(spec.source, progress, spec.options.revision)
    if filename := spec.source.filename:
        if not filename.lower().endswith(SINGLE_FILES):
            cure = "Name its folder, or a .safetensors or .gguf"
            raise PlaygroundError(f"{spec.label} is not a kind of file that loads. {cure}.", "model")
    elif adapters.is_adapter(repository):
        own = adapters.adapter_in(repository, AdapterSpec(spec.source))
        # Named as its own adapter too, it has the weight that is given there.
        if all(adapter.source != spec.source for adapter in spec.adapters):
            found.insert(0, own)
        repository = adapters.base_of(own, progress)
    return ModelFiles(spec, repository, found, [Repository(one, progress) for one in spec.source.companions])


def _path_of(repository: Repository) -> Path:
    if not repository.holds(filename := str(repository.source.filename)):
        raise PlaygroundError(f"{repository.source.label} has not been downloaded.", "model")
    return repository.folder / filename


def is_pipeline(repository: Repository) -> bool:
    """Whether it makes pictures. It fetches the config that says so.

    Having both configs settles nothing: DiffusionGemma has diffusers' index beside transformers' config,
    and a flat DDPM repository has its U-Net's config beside the index.
    """
    if repository.require("model_index.json", "config.json") == "config.json":
        is_a_network = "_class_name" in repository.read_json("config.json")
        if not (is_a_network and repository.first_of("model_index.json")):
            return False
    index = repository.read_json(repository.require("model_index.json"))
    if index.keys() & {"unet", "transformer"} or not repository.first_of("config.json"):
        return True
    return "model_type" not in repository.read_json(repository.require("config.json"))


def parts_of(filename: str) -> list[str]:
    """A GGUF file may be split into several."""
    match = _GGUF_PART.fullmatch(filename)
    numbers = range(1, int(match["count"]) + 1) if match else ()
    return [f"{match['stem']}-{n:05}-of-{match['count']}.gguf" for n in numbers if match] or [filename]
