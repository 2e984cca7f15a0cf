"""Puts the page and the routes on one port, and keeps them up."""

import logging
import os
import signal
import socket
from collections.abc import Iterator
from contextlib import contextmanager
from threading import Event

from playground.api.app import front_door
from playground.errors import PlaygroundError
from playground.serving import space
from playground.serving.options import ServeOptions
from playground.serving.service import Service

log = logging.getLogger(__name__)


@contextmanager
def running(service: Service) -> Iterator[str]:
    """Serve in the background and give the page's address. The page is up before the model is."""
    host, port = service.options.host, service.options.port
    _check_address(host, port)
    os.environ["GRADIO_ANALYTICS_ENABLED"] = "False"
    os.environ.setdefault("HF_HUB_DISABLE_TELEMETRY", "1")

    from playground.ui.page import build_page, launch_options

    with service.access.hiding_paths():
        page = build_page(service)
    launched = Event()
    _, url, _ = page.launch(
        server_name=host,
        server_port=port,
        share=False,
        ssr_mode=False,  # server-side rendering would swallow the routes
        run_history=False,
        prevent_thread_lock=True,
        quiet=True,
        app_kwargs={"lifespan": front_door(service, launched)},
        **launch_options(),
    )
    launched.set()
    try:
        yield url
    finally:
        service.close()
        page.close(verbose=False)


def serve(options: ServeOptions) -> None:
    service, stopping = Service(options), Event()
    with running(service) as url:
        for number in (signal.SIGINT, signal.SIGTERM):
            signal.signal(number, lambda *_: stopping.set())
        log.info("The playground is at %s", url)
        if not (options.on_loopback or options.api_key or space.on_a_space()):
            log.warning("Whoever can reach this port can use it. --api-key closes it.")
        warm_up = service.start()
        while not warm_up.done and not stopping.wait(0.2):
            pass
        if warm_up.error:
            log.error("%s", warm_up.error)
        while not stopping.wait(0.5):  # with a timeout, since Windows delivers no signal to an endless wait
            pass


def _check_address(host: str, port: int) -> None:
    try:
        family = socket.AF_INET6 if ":" in host else socket.AF_INET
        socket.create_server((host.strip("[]"), port), family=family).close()
    except OSError as error:
        cause = os.strerror(error.errno) if error.errno and error.errno > 0 else "no such address"
        raise PlaygroundError(
            f"Cannot listen on {host}:{port}: {cause}. Choose another --port or --host."
        ) from None
