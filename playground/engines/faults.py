"""The errors that several engines raise, so that each has one wording."""

from playground.errors import PlaygroundError


def engine_closed() -> PlaygroundError:
    return PlaygroundError("This engine has been closed. Load the model again.")


def not_a_number() -> PlaygroundError:
    return PlaygroundError("The model's output is not a number. Try dtype bfloat16 or float32.")


def out_of_memory_loading(model: str) -> PlaygroundError:
    return PlaygroundError(
        f"The device ran out of memory for {model}. Free some, or use quantization.", "model"
    )
