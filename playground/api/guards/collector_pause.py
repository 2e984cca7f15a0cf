"""Pauses the garbage collector while Gradio reads the body of a call.

Gradio parses and copies it on the event loop. For a long trace, most of that time went to collections,
which search every object of the libraries and free nothing.
"""

import gc

from starlette.types import ASGIApp, Message, Receive, Scope, Send

from playground.api.paths import route_path

_QUEUEING = ("/gradio_api/queue/join", "/gradio_api/call/")  # these answer at once


def pausing_the_collector(page: ASGIApp) -> ASGIApp:
    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        if scope.get("method") != "POST" or not route_path(scope).startswith(_QUEUEING):
            return await page(scope, receive, send)
        paused = False

        def resume() -> None:
            nonlocal paused
            if paused:
                paused = False
                gc.enable()

        # From the body's end to the reply's start, so that a slow client cannot prolong it.
        async def receive_and_pause() -> Message:
            nonlocal paused
            message = await receive()
            if message["type"] == "http.request" and not message.get("more_body") and gc.isenabled():
                paused = True
                gc.disable()
            return message

        async def resume_and_send(message: Message) -> None:
            resume()
            await send(message)

        try:
            return await page(scope, receive_and_pause, resume_and_send)
        finally:
            resume()

    return app
