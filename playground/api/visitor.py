"""Tells Gradio who is calling a route, as it knows for its own. ZeroGPU reads the quota's token there."""

import gradio as gr
from gradio.context import LocalContext
from starlette.requests import Request
from starlette.types import ASGIApp, Receive, Scope, Send


def as_visitor(api: ASGIApp, page: gr.Blocks) -> ASGIApp:
    async def app(scope: Scope, receive: Receive, send: Send) -> None:
        LocalContext.request.set(gr.Request(Request(scope)))
        LocalContext.blocks.set(page)  # by which the forked process finds the server's sockets, to close them
        await api(scope, receive, send)

    return app
