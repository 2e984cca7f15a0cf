"""The two ways to a llama.cpp engine: from a GGUF file, and from a checkpoint through the cache."""

from collections.abc import Sequence

from playground import quantization
from playground.devices.hardware import pick_device
from playground.engines.gguf import cache, child
from playground.engines.gguf.checkpoint_reader import CheckpointReader
from playground.engines.gguf.checks import checked_header
from playground.engines.gguf.engine import load_engine
from playground.engines.gguf.header import Header
from playground.engines.gguf.location import GgufFile, local_file
from playground.engines.gguf.metadata import check_family, check_type
from playground.engines.gguf.placement import place
from playground.engines.gguf.sizes import bytes_in_memory, head_bytes
from playground.engines.loader import Loader
from playground.engines.masked.engine import MaskedEngine
from playground.errors import PlaygroundError
from playground.models.adapters import AdapterFiles
from playground.models.repository import Repository
from playground.settings.loading import GGUF_TYPES, LoadOptions
from playground.status import Progress


class FileLoader(Loader):
    def __init__(self, name: str, file: GgufFile, options: LoadOptions) -> None:
        check_family(name, file.architecture, options.family)
        self._file, self._options, self._placement = file, options, place(options)
        self._header: Header | None = None
        self.name, self.bytes_needed, self.memory_budget = name, file.size, self._placement.memory_budget

    def download(self) -> None:
        """The checks belong here, so that no other model is unloaded for a file that cannot run."""
        self._file.download()
        header = checked_header(self.name, self._file.parts)
        check_type(self.name, header, self._options.quantization)
        # llama.cpp's assertions are too many to repeat here, and change with its version.
        if reason := child.run("rehearse", self._file.path):
            message = f"llama.cpp cannot load {self.name}: {reason}. Download or convert it again."
            raise PlaygroundError(message, "model")
        self._header = header
        self.bytes_needed = self._file.size + head_bytes(
            header.architecture, *header.tensors["token_embd.weight"].shape
        )

    def load(self) -> MaskedEngine:
        assert self._header
        return load_engine(self.name, self._file, self._header, self._options, self._placement)


class ConversionLoader(Loader):
    def __init__(self, repository: Repository, options: LoadOptions, progress: Progress) -> None:
        self._options, self._progress, self._placement = options, progress, place(options)
        self.checkpoint = CheckpointReader(repository, options.family)
        self.name, self.memory_budget = repository.name, self._placement.memory_budget
        self.quantizations = GGUF_TYPES
        self.bytes_needed = self.bytes_as(options.quantization)

    def adapt(self, adapters: Sequence[AdapterFiles]) -> None:
        self.checkpoint.adapt(adapters)

    def bytes_as(self, scheme: str) -> int:
        return bytes_in_memory(self.checkpoint, scheme)

    def download(self) -> None:
        self._path = cache.converted(self.checkpoint, self.files, self._progress)

    def load(self) -> MaskedEngine:
        file = local_file(self.name, self._path, self.checkpoint.repository.revision)
        header = checked_header(self.name, file.parts)
        engine = load_engine(self.name, file, header, self._options, self._placement)
        engine.quantizations = (*quantization.offered(pick_device(self._options.device)), *GGUF_TYPES)
        return engine
