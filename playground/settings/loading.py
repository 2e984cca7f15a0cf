"""How a model is loaded, described once."""

from typing import Literal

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

    max_context: int | None = describe(
        None, "Context", "The most tokens in a prompt plus its canvas.", ge=8, le=1_048_576
    )
    cuda_graphs: bool = describe(
        True, "CUDA graphs", "Replay a text model's step as a graph, where the card and the model allow it."
    )
    compile: bool = describe(
        True, "Compile", "Fuse those graphs with torch.compile. Quicker steps, after a slower first load."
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
