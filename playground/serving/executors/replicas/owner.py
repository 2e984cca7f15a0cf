"""The server as its replicas see it."""

import asyncio

from playground.models.spec import ModelSpec


class Owner:
    """An actor that Ray ends with the server, however that ends. A Serve deployment would outlive it."""

    def __init__(self) -> None:
        self._model: ModelSpec | None = None

    async def note_model_in_use(self, spec: ModelSpec) -> None:
        self._model = spec

    async def model_in_use(self) -> ModelSpec | None:
        return self._model

    async def wait_for_end(self) -> None:
        """It never returns. The call fails once the server has gone."""
        await asyncio.Event().wait()
