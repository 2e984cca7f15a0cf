"""The bodies of the text routes. Settings travel as extra fields, which `Fields` checks."""

from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, PlainValidator, model_validator

from playground.api.text.fields import ALIASES, CEILINGS
from playground.engines.text.messages import MAX_MESSAGES
from playground.errors import PlaygroundError
from playground.settings.text import MAX_LENGTH, TextSettings

MAX_CHOICES = 64
_MAX_TOOLS = 128


def _describe_settings(schema: dict[str, Any]) -> None:
    """For the OpenAPI page. The defaults are the model's, so none is shown."""
    properties = schema["properties"]
    for name, setting in TextSettings.model_json_schema()["properties"].items():
        properties[name] = {key: value for key, value in setting.items() if key != "default"}
    properties["n_blocks"] = {"type": "integer", "minimum": 1, "description": "The length, in blocks."}
    properties["ignore_eos"] = {"type": "boolean", "description": "Bar the stop tokens."}
    properties["response_format"] = {"type": "object", "description": "text, json_object or json_schema."}
    for name in CEILINGS:
        properties[name] = {"type": "integer", "minimum": 1, "description": "A length, lowered to what fits."}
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


def _content(content: Any) -> Any:
    if not isinstance(content, str | list | None):
        raise ValueError("must be text, null or a list of text and image_url parts")
    return content or ""


def _as_a_count(value: Any) -> Any:
    return (0 if value else None) if isinstance(value, bool) else value


def _tool_choice(value: Any) -> Any:
    match value:
        case None | "none" | "auto" | "required" | {"type": "function", "function": {"name": str()}}:
            return value
    raise ValueError('must be none, auto, required or {"type": "function", "function": {"name": ...}}')


def _as_called(call: dict[str, Any]) -> dict[str, Any]:
    """Clients send a call back with additions, such as `parsed_arguments`, which the model should not see."""
    if not isinstance(function := call.get("function"), dict):
        return call
    return call | {"function": {key: function[key] for key in ("name", "arguments") if key in function}}


class TextPart(BaseModel):
    type: Literal["text"]
    text: str


class PicturePart(BaseModel):
    type: Literal["image_url"]
    image_url: dict[Literal["url"], str] = Field(description="A base64 data URI. No address is fetched.")


class MessageBody(BaseModel):
    role: Literal["system", "developer", "user", "assistant", "tool"]
    content: Annotated[
        str | list[Any],
        PlainValidator(_content, json_schema_input_type=str | list[TextPart | PicturePart] | None),
    ] = ""
    tool_calls: list[dict[str, Any]] | None = None
    tool_call_id: str | None = None
    name: Any = None
    prefix: bool | None = Field(None, description="On the last message, the same as continue_final_message.")

    @model_validator(mode="after")
    def _check_answers_a_call(self) -> Self:
        if self.role == "tool" and self.tool_call_id is None:
            raise ValueError("a tool's message needs its tool_call_id")
        return self

    def plain(self) -> dict[str, Any]:
        role = "system" if self.role == "developer" else self.role
        return dict(self) | {"role": role, "tool_calls": list(map(_as_called, self.tool_calls or ()))}


class Function(BaseModel):
    name: str = Field(min_length=1, max_length=256)
    description: str | None = None
    parameters: dict[str, Any] | None = None


class Tool(BaseModel):
    type: Literal["function"]
    function: Function


class NamedTool(Tool):
    """Only its name is read."""


Switch = Annotated[bool, BeforeValidator(lambda value: False if value is None else value)]
TextOrIds = str | list[int]
_Listed = Annotated[int, Field(ge=0, le=20)]


class StreamOptions(BaseModel):
    include_usage: Switch = False


class TextBody(BaseModel):
    model_config = ConfigDict(extra="allow", strict=True, json_schema_extra=_describe_settings)

    model: str | None = Field(None, description="An id from /v1/models. Left out, it is the first.")
    quantization: str | None = Field(None, description="Left out, it is the server's own.")
    adapter: str | list[str] | None = Field(None, description="Adapters as the page has loaded them.")
    stream: Switch = False


class OpenAIBody(TextBody):
    n: int | None = Field(None, ge=1, le=MAX_CHOICES, description="Choice i runs with seed + i.")
    stream_options: StreamOptions | None = None
    frames: Switch = Field(False, description="Also stream a diffusion_frame chunk for each step.")
    diffusing: Switch = Field(False, description="Each chunk's content replaces the whole text.")


class ChatBody(OpenAIBody):
    messages: list[MessageBody] = Field(min_length=1, max_length=MAX_MESSAGES)
    tools: list[Tool] | None = Field(None, max_length=_MAX_TOOLS)
    tool_choice: Annotated[
        Literal["none", "auto", "required"] | NamedTool | None, BeforeValidator(_tool_choice)
    ] = None
    parallel_tool_calls: bool | None = Field(None, description="With false, only the first call is kept.")
    logprobs: Annotated[Switch, BeforeValidator(lambda value: value or None)] = False
    top_logprobs: _Listed | None = None
    continue_final_message: Switch = Field(False, description="Go on from the assistant's last message.")
    add_generation_prompt: bool | None = Field(None, description="False needs continue_final_message.")

    @property
    def alternatives(self) -> int | None:
        """How many to list with each token's logprob. None asks for no logprobs."""
        return self.top_logprobs or (0 if self.logprobs else None)

    def conversation(self) -> list[dict[str, Any]]:
        *earlier, last = [message.plain() for message in self.messages]
        if self.continue_final_message and last["role"] != "assistant":
            message = "continue_final_message needs the assistant's text as the last message."
            raise PlaygroundError(message, "continue_final_message")
        continues = bool(self.continue_final_message or last["prefix"])
        if self.add_generation_prompt is False and not continues:
            message = "add_generation_prompt can be false only with continue_final_message."
            raise PlaygroundError(message, "add_generation_prompt")
        return [*earlier, last | {"prefix": continues}]


class CompletionBody(OpenAIBody):
    prompt: Annotated[
        list[TextOrIds],
        PlainValidator(
            lambda value: _prompts("" if value is None else value),
            json_schema_input_type=TextOrIds | list[TextOrIds] | None,
        ),
    ] = Field("", validate_default=True, description="Continued as it is, without the chat template.")
    suffix: str | None = Field(None, description="The text after the hole.")
    min_tokens: int | None = Field(
        None, ge=0, le=MAX_LENGTH, description="The model chooses the hole's length, from this to max_tokens."
    )
    echo: Switch = False
    logprobs: Annotated[_Listed | None, BeforeValidator(_as_a_count)] = None

    @property
    def alternatives(self) -> int | None:
        """How many to list with each token's logprob. None asks for no logprobs."""
        return self.logprobs


class GenerateBody(TextBody):
    prompt: Annotated[TextOrIds, PlainValidator(_prompt, json_schema_input_type=TextOrIds)] = ""
    raw: Switch = Field(False, description="Continue a text prompt as it is, without the chat template.")
    stream_mode: Literal["denoise", "block_append"] | None = Field(None, description="denoise by default.")
