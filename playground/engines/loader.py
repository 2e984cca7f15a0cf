"""What every loader offers."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from functools import wraps
from typing import TYPE_CHECKING, Any

from playground.devices import mps
from playground.engines.base import Engine
from playground.errors import PlaygroundError, is_out_of_memory, out_of_memory_loading
from playground.status import format_bytes

if TYPE_CHECKING:
    from playground.models.files import ModelFiles


def _guarded(load: Callable[[Any], Engine[Any]]) -> Callable[[Any], Engine[Any]]:
    """A load takes its turn on the device, and whatever fails for lack of memory is reported as that."""

    @wraps(load)
    def call(loader: "Loader") -> Engine[Any]:
        try:
            with mps.turn_on(loader.device_type):
                return load(loader)
        except Exception as error:
            if is_out_of_memory(error):
                raise out_of_memory_loading(loader.name) from None
            raise

    return call


class Loader(ABC):
    """A model whose engine is known and not yet loaded, so that room can be found for it first."""

    name: str  # the spec's label
    files: "ModelFiles"
    bytes_needed: int
    memory_budget: int  # of the device that it would load onto
    quantizations: tuple[str, ...] = ()
    device_type = "cpu"  # of the device that torch loads it onto

    def __init_subclass__(cls) -> None:
        super().__init_subclass__()
        if "load" in vars(cls):
            cls.load = _guarded(cls.load)  # type: ignore[method-assign, assignment]

    def adapt(self, adapters: Sequence[Any]) -> None:
        """Have these merged in as the model loads."""
        message = "An adapter cannot be merged into a GGUF file. Name the checkpoint that it was made from."
        raise PlaygroundError(message, "adapter")

    def bytes_as(self, scheme: str) -> int:
        """The bytes needed with another of `quantizations`."""
        return self.bytes_needed

    def has_room(self) -> bool:
        """Whether it fits beside what the device holds now, which a sum of sizes cannot tell."""
        return True

    def check_fits(self, budget: int) -> None:
        if self.bytes_needed <= budget:
            return
        sizes = {scheme: self.bytes_as(scheme) for scheme in self.quantizations}
        fitting = [f"{scheme} ({format_bytes(size)})" for scheme, size in sizes.items() if size <= budget]
        cure = (
            f"It would fit with quantization {' or '.join(fitting)}" if fitting else "Choose a smaller model"
        )
        need = f"needs {format_bytes(self.bytes_needed)}, and there is room for {format_bytes(budget)}"
        raise PlaygroundError(f"{self.name} {need}. {cure}.", "model")

    @abstractmethod
    def download(self) -> None: ...

    @abstractmethod
    def load(self) -> Engine[Any]: ...
