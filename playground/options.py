"""The server's options, from flags, the environment and `.env`, in that order."""

from typing import Annotated, Any

from pydantic import AliasChoices, Field, field_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from playground.settings import LoadOptions, describe, validate


class ServeOptions(BaseSettings, LoadOptions):
    model_config = SettingsConfigDict(
        env_prefix="PLAYGROUND_",
        env_file=".env",
        env_file_encoding="utf-8-sig",
        env_ignore_empty=True,
        validate_by_name=True,
        extra="ignore",  # `.env` is shared with other programs
    )

    model: Annotated[list[str], NoDecode] = describe(
        [], "Model", "A hub id or a folder. Repeat it to serve several; the first is the default."
    )
    image_model: str | None = describe(
        None, "Image model", "A diffusers hub id or folder, loaded on first use."
    )
    host: str = describe("127.0.0.1", "Host", "The address to listen on.")
    port: int = Field(
        7860,
        validation_alias=AliasChoices("playground_port", "port"),
        description="The port to listen on; PORT, or else 7860.",
        ge=1,
        le=65535,
    )
    max_queue: int = describe(64, "Queue", "The most requests that may be waiting or running.", ge=1, le=4096)

    @field_validator("model", mode="before")
    @classmethod
    def _split_on_commas(cls, value: Any) -> Any:
        return (
            [name.strip() for name in value.split(",") if name.strip()] if isinstance(value, str) else value
        )

    def load_options(self, model: str | None = None, quantization: str | None = None) -> LoadOptions:
        # A family override speaks of the models named with it, not of those picked later.
        family = self.family if model in self.model else None
        chosen = {"quantization": quantization or self.quantization, "family": family}
        return validate(LoadOptions, self.model_dump(include=set(LoadOptions.model_fields)) | chosen)
