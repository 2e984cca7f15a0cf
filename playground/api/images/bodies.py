"""The bodies of the image routes. Settings travel as extra fields."""

import re
from typing import Any, Literal

from pydantic import BaseModel, ConfigDict, Field

from playground.api.text.bodies import Switch
from playground.errors import PlaygroundError
from playground.settings.description import checked
from playground.settings.images import ImageSettings

_SIZE = re.compile(r"\s*(\d{1,5})\s*[xX\u00d7]\s*(\d{1,5})\s*", re.ASCII)
# These cannot change a picture.
_IGNORED = ("user", "safety_identifier", "store")
# What cannot be honoured, with the values that ask for nothing.
_NEUTRAL = {
    "quality": ("auto", "standard"),
    "background": ("auto", "opaque"),
    "moderation": ("auto",),
    "style": ("natural",),
    "input_fidelity": ("low",),
}


def _describe_settings(schema: dict[str, Any]) -> None:
    """For the OpenAPI page. The defaults are the model's, so none is shown."""
    for name, setting in ImageSettings.model_json_schema()["properties"].items():
        schema["properties"][name] = {key: value for key, value in setting.items() if key != "default"}


class ImageBody(BaseModel):
    model_config = ConfigDict(extra="allow", json_schema_extra=_describe_settings)

    prompt: str = Field("", description="An unconditional model answers it with a warning.")
    model: str | None = Field(None, description="An image model from /v1/models.")
    quantization: str | None = Field(None, description="Left out, it is the server's own.")
    size: str | None = Field(None, description="WIDTHxHEIGHT, or auto for the model's own.")
    response_format: Literal["b64_json", "url"] | None = Field(None, description="A url is a data URI.")
    output_format: Literal["png", "jpeg", "webp"] | None = Field(None, description="Only png holds settings.")
    output_compression: int | None = Field(None, ge=0, le=100, description="The quality of jpeg and webp.")
    stream: Switch = False
    partial_images: int | None = Field(None, ge=0, le=1000, description="Guesses in a stream; else 3.")

    def settings(self) -> dict[str, Any]:
        if self.partial_images and not self.stream:
            raise PlaygroundError("Partial images come only in a stream. Add stream: true.", "partial_images")
        if self.output_compression not in (None, 100) and self.output_format in (None, "png"):
            message = "output_compression needs output_format jpeg or webp."
            raise PlaygroundError(message, "output_compression")
        sent = {
            name: v for name, v in (self.model_extra or {}).items() if v is not None and name not in _IGNORED
        }
        for name, neutral in _NEUTRAL.items():
            if sent.pop(name, neutral[0]) not in neutral:
                raise PlaygroundError(f"{name} is not supported. Leave it out, or send {neutral[0]!r}.", name)
        if sent.get("seed") in (-1, "-1"):
            del sent["seed"]
        restated = [("num_inference_steps", "steps", sent.pop("num_inference_steps", None))]
        restated += [("size", name, side) for name, side in self._sides().items()]
        for spelling, name, value in restated:
            if value is not None and str(sent.setdefault(name, value)) != str(value):
                raise PlaygroundError(f"{spelling} and {name} differ. Send one.", spelling)
        return checked(ImageSettings, sent)

    def _sides(self) -> dict[str, int]:
        if self.size is None or self.size.strip().lower() == "auto":
            return {}
        if not (match := _SIZE.fullmatch(self.size)):
            raise PlaygroundError(f"size must be like 512x512, or auto; got {self.size!r:.80}.", "size")
        return {"width": int(match[1]), "height": int(match[2])}
