"""How a model is loaded, described once."""

from collections.abc import Mapping
from typing import Any, Literal, NamedTuple, Self

from pydantic import field_validator

from playground.errors import PlaygroundError
from playground.settings.adapters import read_adapters
from playground.settings.description import Settings, describe

Quantization = Literal["none", "int8", "int4", "fp8", "f32", "f16", "q8_0", "q4_k_m"]
GGUF_TYPES = ("f32", "f16", "q8_0", "q4_k_m")  # these run on llama.cpp


class LoadOptions(Settings):
    """How a model is held."""

    device: str = describe("auto", "Device", "auto, cpu, mps, cuda or cuda:N.")
    dtype: Literal["auto", "float32", "bfloat16", "float16"] = describe(
        "auto", "Precision", "The type that the model computes in. auto follows the hardware."
    )
    quantization: Quantization = describe("none", "Quantization", "Fewer bits for each weight save memory.")
    family: str | None = describe(None, "Family", "Overrides the family that is detected from the files.")
    adapter: tuple[str, ...] = describe(
        (), "Adapter", "A LoRA to merge in: a folder, a file or a hub id, as NAME or NAME:WEIGHT. Repeatable."
    )
    revision: str | None = describe(
        None, "Revision", "A branch, tag or commit of a model on the hub.", pattern=r"^\w[\w./+-]{0,199}$"
    )

    max_context: int | None = describe(
        None, "Context", "The most tokens in a prompt plus its canvas.", ge=8, le=1_048_576
    )
    cuda_graphs: bool = describe(
        True, "CUDA graphs", "Replay a text model's step as a graph, where the card and the model allow it."
    )
    compile: bool = describe(
        True, "Compile", "On a card, fuse the layers with torch.compile. Quicker steps, after a slower load."
    )
    gpu_layers: int | None = describe(
        None, "GPU layers", "GGUF: how many layers go to the GPU; -1 is all.", ge=-1, le=9999
    )
    flash_attention: bool | None = describe(
        None, "Flash attention", "GGUF: faster and less exact. On, except for f32."
    )
    gemma_runner: str | None = describe(
        None, "DiffusionGemma runner", "GGUF: the path of llama-diffusion-gemma-visual-server."
    )

    _read_adapters = field_validator("adapter", mode="before")(read_adapters)

    def check_names_no_model(self) -> None:
        """For the default model, which depends on the machine."""
        for name in ("adapter", "revision"):
            if getattr(self, name):
                raise PlaygroundError(f"{name} belongs to one model. Name that model too.", name)


class Edition(NamedTuple):
    """Which weights of a model a caller wants from a server. None leaves it to the server's options."""

    adapter: Any = None  # as `load` takes it; an empty list asks for none
    revision: str | None = None

    @classmethod
    def of(cls, made_with: Mapping[str, Any]) -> Self:
        """The one that made a trace."""
        return cls(made_with.get("adapter") or (), made_with.get("requested_revision"))


AS_SERVED = Edition()
