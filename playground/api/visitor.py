"""Who is calling. Gradio notes that for its own events, and is told for the routes. ZeroGPU reads it too."""

import gradio as gr
from gradio.context import LocalContext
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send

from playground.serving.addresses import is_from_this_machine


def is_local() -> bool:
    """Outside a request, the caller is this process."""
    request = LocalContext.request.get(None)
    return request is None or is_from_this_machine(request.headers)


def as_visitor(api: ASGIApp, page: gr.Blocks) -> ASGIApp:
    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        LocalContext.request.set(gr.Request(Request(scope)))
        LocalContext.blocks.set(page)  # by which the forked process finds the server's sockets, to close them
        await api(scope, receive, send)

    return app
