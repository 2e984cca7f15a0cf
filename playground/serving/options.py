"""The server's options, from flags, the environment and `.env`, in that order."""

import os
from pathlib import Path
from typing import Annotated, Any, Self

from platformdirs import user_data_dir
from pydantic import AliasChoices, Field, field_validator, model_validator
from pydantic_settings import BaseSettings, NoDecode, SettingsConfigDict

from playground.errors import PlaygroundError
from playground.sampling.plugins import PLUGIN_HELP
from playground.serving import env_file, space
from playground.serving.addresses import is_loopback
from playground.settings.adapters import read_adapters
from playground.settings.assignments import read_assignments
from playground.settings.description import checked, describe, validate
from playground.settings.loading import AS_SERVED, Edition, LoadOptions
from playground.settings.replicas import ReplicaOptions
from playground.settings.text import CONSTRAINTS, MAX_LENGTH, REVISING, TextSettings

UPLOADS_KEPT = (600, 3600)  # seconds: how often they are looked at, and the age at which they go


class ServeOptions(BaseSettings, ReplicaOptions, LoadOptions):
    model_config = SettingsConfigDict(
        env_prefix=env_file.PREFIX,
        env_file_encoding=env_file.ENCODING,
        env_ignore_empty=True,
        validate_by_name=True,
        extra="ignore",  # `.env` is shared with other programs
    )

    model: Annotated[list[str], NoDecode] = describe(
        [], "Model", "A hub id or a folder. Repeat it to serve several; the first is the default."
    )
    image_model: str | None = describe(
        None, "Image model", "A diffusers hub id, folder or checkpoint file, loaded on first use."
    )
    adapter: Annotated[tuple[str, ...], NoDecode] = describe(
        (), "Adapter", "A LoRA for the first model: a folder or a hub id, as NAME or NAME:WEIGHT. Repeatable."
    )
    image_adapter: Annotated[tuple[str, ...], NoDecode] = describe(
        (), "Image adapter", "A LoRA for the image model, as NAME or NAME:WEIGHT. Repeatable."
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
    max_length: int | None = describe(
        None, "Length cap", "The most tokens on the canvas of one run.", ge=1, le=MAX_LENGTH
    )
    max_steps: int | None = describe(
        None, "Step cap", "The most steps in one run, of text or images.", ge=1, le=2 * MAX_LENGTH
    )
    max_memory: float | None = describe(
        None, "Memory", "Gigabytes for the weights of all loaded models.", ge=0.001, le=100_000
    )
    timeout: float | None = describe(
        None, "Timeout", "Seconds after which a request is ended, waiting included.", ge=0.01, le=86_400
    )
    cooldown: float = describe(
        0.0, "Cooldown", "Seconds for which the device rests between runs.", ge=0, le=3600
    )
    api_key: str | None = describe(
        None, "API key", "Guards the page and every route but /health.", min_length=1, repr=False
    )
    owner_token: str | None = describe(
        None,
        "Owner's token",
        "The token in the owner's link. By default a new one at each start.",
        pattern=r"^[\w.~-]{16,200}$",
        repr=False,
    )
    open_browser: bool = describe(
        True, "Open browser", "Open the owner's link at the start, where there is a screen."
    )
    served_model_name: Annotated[list[str], NoDecode] = describe(
        [], "Served name", "A model's id in the API. Repeat it, in the order of --model."
    )
    cors_origin: Annotated[list[str], NoDecode] = describe(
        [], "CORS origin", "A site whose pages may call the server, or * for all. Repeatable."
    )
    allow_any_model: bool = describe(
        False, "Allow any model", "Let every caller name any hub id or path, and so start downloads."
    )
    plugin: Annotated[list[str], NoDecode] = describe([], "Plugin", PLUGIN_HELP)
    history: str | None = describe(
        None,
        "History",
        "The folder in which the page keeps its runs, or off. By default the user's data folder.",
    )
    history_size: float = describe(
        500,
        "History size",
        "Megabytes for the history. The oldest runs without a star go first.",
        ge=0.01,
        le=1e6,
    )
    default: Annotated[list[str], NoDecode] = describe(
        [], "Default", "The server's own default for a text setting, as in preset=fast. Repeatable."
    )

    def __init__(self, _env_file: str | Path | None = ".env", **given: Any) -> None:
        env_file.check_variables(os.environ)
        if _env_file:
            names = [env_file.PREFIX + name.upper() for name in type(self).model_fields]
            env_file.check_env_file(Path(_env_file), names)
        super().__init__(_env_file=_env_file, **given)

    @model_validator(mode="before")
    @classmethod
    def _suit_a_space(cls, given: dict[str, Any]) -> dict[str, Any]:
        return space.default_options() | given

    _read_image_adapters = field_validator("image_adapter", mode="before")(read_adapters)

    @field_validator(
        "model", "served_model_name", "cors_origin", "plugin", "adapter", "image_adapter", mode="before"
    )
    @classmethod
    def _split_on_commas(cls, value: Any) -> Any:
        return (
            [name.strip() for name in value.split(",") if name.strip()] if isinstance(value, str) else value
        )

    @model_validator(mode="after")
    def _check_offered_names(self) -> Self:
        names = self.served_model_name
        if len(names) > max(len(self.model), 1) or len(set(names)) < len(names) or not all(names):
            message = f"served_model_name takes one name for each model, no two alike; got {names!r:.200}."
            raise PlaygroundError(message, "served_model_name")
        return self

    @model_validator(mode="after")
    def _check_adapters_have_models(self) -> Self:
        if not (self.model or self.image_model):
            self.check_names_no_model()
        if self.image_adapter and not self.image_model:
            raise PlaygroundError(
                "image_adapter belongs to one model. Give image_model too.", "image_adapter"
            )
        return self

    @field_validator("default", mode="before")
    @classmethod
    def _read_a_variable(cls, value: Any) -> Any:
        """A variable holds them all, as in preset=fast, steps=32."""
        if isinstance(value, str):
            return [f"{name}={text}" for name, text in read_assignments(value.splitlines()).items()]
        return value

    @model_validator(mode="after")
    def _check_defaults(self) -> Self:
        for name in self.text_defaults.keys() & {"canvas", *REVISING, *CONSTRAINTS}:
            raise PlaygroundError(f"{name} belongs to one request, and cannot be a default.", "default")
        return self

    @property
    def text_defaults(self) -> dict[str, Any]:
        return dict(checked(TextSettings, read_assignments(self.default, one_a_line=True)))

    @property
    def on_loopback(self) -> bool:
        """Whether only this machine can connect."""
        return is_loopback(self.host)

    @property
    def history_folder(self) -> Path | None:
        if self.history and self.history.strip().lower() == "off":
            return None
        folder = self.history or user_data_dir("diffusion-playground", appauthor=False)
        return Path(os.path.expanduser(folder))  # noqa: PTH111  # Path.expanduser raises for an unknown user

    @property
    def memory_budget(self) -> int | None:
        return int(self.max_memory * 1e9) if self.max_memory else None

    def edition_of(self, model: str | None) -> Edition:
        """The adapters and the revision that a model is served with."""
        is_first = model == next(iter(self.model), self.image_model)
        for_images = self.image_adapter if model == self.image_model else ()
        return Edition(self.adapter + for_images, self.revision) if is_first else Edition(for_images)

    def load_options(
        self, model: str | None = None, quantization: str | None = None, edition: Edition = AS_SERVED
    ) -> LoadOptions:
        # A family override speaks of the models named with it, not of those picked later.
        family = self.family if model in self.model else None
        chosen: dict[str, Any] = {"quantization": quantization or self.quantization, "family": family}
        served = self.edition_of(model)
        chosen |= {
            "adapter": served.adapter if edition.adapter is None else edition.adapter,
            "revision": edition.revision or served.revision,
        }
        return validate(LoadOptions, self.model_dump(include=set(LoadOptions.model_fields)) | chosen)
