"""Puts the page and the routes on one port, and keeps them up."""

import logging
import os
import signal
import socket
import sys
import webbrowser
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event, Thread

from starlette.middleware import Middleware

from playground import process
from playground.api.app import front_door
from playground.api.guards.owner import OwnerToken
from playground.errors import PlaygroundError
from playground.serving import space
from playground.serving.backend import Backend
from playground.serving.options import ServeOptions

log = logging.getLogger(__name__)


@contextmanager
def running(backend: Backend, token: OwnerToken) -> Iterator[str]:
    """Serve in the background and give the page's address. The page is up before the model is."""
    host, port = backend.options.host, backend.options.port
    _check_address(host, port)
    process.prepare_to_serve()

    from playground.ui.page import build_page, launch_options
    from playground.ui.sessions import SessionTidier

    page = build_page(backend)
    launched = Event()
    _, url, _ = page.launch(
        server_name=host,
        server_port=port,
        share=False,
        ssr_mode=False,  # server-side rendering would swallow the routes
        run_history=False,
        prevent_thread_lock=True,
        quiet=True,
        app_kwargs={
            "lifespan": front_door(backend, token, launched),
            "middleware": [Middleware(SessionTidier, page)],
        },
        **launch_options(),
    )
    launched.set()
    try:
        yield url
    finally:
        backend.close()
        page.close(verbose=False)


def serve(options: ServeOptions) -> None:
    process.prepare_to_serve()
    backend, token, stopping = Backend.of(options), OwnerToken(options.owner_token), Event()
    with running(backend, token) as url:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stopping.set())
        log.info("The playground is at %s", url)
        if not space.on_a_space():  # whose log others may read
            log.info(
                "Its owner's link, which gives your history and any model, is %s?token=%s", url, token.value
            )
            if options.open_browser and _has_a_browser():
                Thread(
                    target=webbrowser.open, args=(f"{url}?token={token.for_one_use()}",), daemon=True
                ).start()
        if not (options.on_loopback or options.api_key or space.on_a_space()):
            log.warning("Whoever can reach this port can use it. --api-key closes it.")
        warm_up = backend.start()
        while not warm_up.done and not stopping.wait(0.2):
            pass
        if warm_up.error:
            log.error("%s", warm_up.error)
        while not stopping.wait(0.5):  # with a timeout, since Windows delivers no signal to an endless wait
            pass


def _has_a_browser() -> bool:
    """Without a screen, Python would start a browser for terminals over the server's log."""
    hints = ("BROWSER", "DISPLAY", "WAYLAND_DISPLAY")
    return sys.platform in ("win32", "darwin") or any(map(os.getenv, hints))


def _check_address(host: str, port: int) -> None:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host.strip("[]"), port), family=family).close()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise PlaygroundError(
            f"Cannot listen on {host}:{port}: {cause}. Choose another --port or --host."
        ) from None
