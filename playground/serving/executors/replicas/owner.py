"""The server as its replicas see it."""

import asyncio

from playground.serving.executors.base import ModelKey


class Owner:
    """An actor that Ray ends with the server, however that ends. A Serve deployment would outlive it."""

    def __init__(self) -> None:
        self._model: ModelKey | None = None

    async def note_model_in_use(self, key: ModelKey) -> None:
        self._model = key

    async def model_in_use(self) -> ModelKey | None:
        return self._model

    async def wait_for_end(self) -> None:
        """It never returns. The call fails once the server has gone."""
        await asyncio.Event().wait()
