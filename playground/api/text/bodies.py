"""The bodies of the text routes. Settings travel as extra fields, which `Fields` checks."""

from typing import Annotated, Any, Literal

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, field_validator

from playground.api.text.fields import ALIASES
from playground.settings.text import TextSettings

MAX_MESSAGES = 4096
MAX_CHOICES = 64


def _describe_settings(schema: dict[str, Any]) -> None:
    """For the OpenAPI page. The defaults are the model's, so none is shown."""
    properties = schema["properties"]
    for name, setting in TextSettings.model_json_schema()["properties"].items():
        properties[name] = {key: value for key, value in setting.items() if key != "default"}
    properties["n_blocks"] = {"type": "integer", "minimum": 1, "description": "The length, in blocks."}
    properties["ignore_eos"] = {"type": "boolean", "description": "Bar the stop tokens."}
    for alias, name in ALIASES.items():
        properties[alias] = properties[name] | {"title": alias, "description": f"The same as {name}."}


def _is_prompt(value: Any) -> bool:
    return isinstance(value, str) or (isinstance(value, list) and all(type(item) is int for item in value))


def _prompt(value: Any) -> Any:
    if not _is_prompt(value):
        raise ValueError("must be text or a list of token ids")
    return value


def _prompts(value: Any) -> Any:
    if _is_prompt(value):
        return [value]
    if not (isinstance(value, list) and len(value) <= MAX_CHOICES and all(map(_is_prompt, value))):
        raise ValueError(f"must be text, a list of token ids, or a list of up to {MAX_CHOICES} of either")
    return value


def _text(content: Any) -> Any:
    if content is None or isinstance(content, str):
        return content or ""
    if isinstance(content, list) and all(
        isinstance(part, dict) and part.get("type") == "text" and isinstance(part.get("text"), str)
        for part in content
    ):
        return "\n".join(part["text"] for part in content)
    raise ValueError(
        'must be text, null or a list of {"type": "text", "text": ...}; the models read only text'
    )


class TextPart(BaseModel):
    type: Literal["text"]
    text: str


class Message(BaseModel):
    role: Literal["system", "developer", "user", "assistant"]
    content: Annotated[str, PlainValidator(_text, json_schema_input_type=str | list[TextPart] | None)] = ""
    tool_calls: Any = Field(None, description="Not supported.")

    @field_validator("tool_calls")
    @classmethod
    def _refuse_calls(cls, value: Any) -> None:
        if value:
            raise ValueError("tools are not supported")

    def plain(self) -> dict[str, str]:
        return {"role": "system" if self.role == "developer" else self.role, "content": self.content}


Switch = Annotated[bool, BeforeValidator(lambda value: False if value is None else value)]
Prompt = str | list[int]


class StreamOptions(BaseModel):
    include_usage: Switch = False


class TextBody(BaseModel):
    model_config = ConfigDict(extra="allow", strict=True, json_schema_extra=_describe_settings)

    model: str | None = Field(None, description="An id from /v1/models. Left out, it is the first.")
    quantization: str | None = Field(None, description="Left out, it is the server's own.")
    stream: Switch = False


class OpenAIBody(TextBody):
    n: int | None = Field(None, ge=1, le=MAX_CHOICES, description="Choice i runs with seed + i.")
    stream_options: StreamOptions | None = None
    frames: Switch = Field(False, description="Also stream a diffusion_frame chunk for each step.")
    diffusing: Switch = Field(False, description="Each chunk's content replaces the whole text.")


class ChatBody(OpenAIBody):
    messages: list[Message] = Field(min_length=1, max_length=MAX_MESSAGES)


class CompletionBody(OpenAIBody):
    prompt: Annotated[
        list[Prompt],
        PlainValidator(
            lambda value: _prompts("" if value is None else value),
            json_schema_input_type=Prompt | list[Prompt] | None,
        ),
    ] = Field("", validate_default=True, description="Continued as it is, without the chat template.")
    suffix: str | None = Field(None, description="The text after the hole. The hole has max_tokens tokens.")
    echo: Switch = False


class GenerateBody(TextBody):
    prompt: Annotated[Prompt, PlainValidator(_prompt, json_schema_input_type=Prompt)] = ""
    raw: Switch = Field(False, description="Continue a text prompt as it is, without the chat template.")
    stream_mode: Literal["denoise", "block_append"] | None = Field(None, description="denoise by default.")
