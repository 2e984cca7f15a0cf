"""One Chromium for all of a worker's tests."""

import asyncio
import shutil
from contextlib import contextmanager

from playwright.sync_api import expect, sync_playwright

_PATIENCE_MS = 60_000
_EXAMPLES = ".examples button:not(.recorded)"  # they show once the model is loaded
_UNUSED_FEATURES = [
    # Each window would load these as pages of their own, which takes as long as loading ours.
    "WebUIOmniboxPopup",
    "WebUIOmniboxAimPopup",
    # Chromium heeds only the last such list, so these are repeated from Playwright's.
    "AimEnabled",
    "HttpsUpgrades",
    "LensOverlay",
    "MediaRouter",
    "NetworkTimeServiceQuerying",
    "OptimizationHints",
    "PaintHolding",
    "Translate",
]
_FLAGS = [
    "--disable-background-networking",
    "--disable-component-update",
    "--disable-sync",
    "--disable-quic",
    "--disable-gpu",
    "--disable-software-rasterizer",
    f"--disable-features={','.join(_UNUSED_FEATURES)}",
]


class Chromium:
    """Its tabs share a context, whose cache spares each of them Gradio's scripts."""

    def __init__(self):
        expect.set_options(timeout=_PATIENCE_MS)
        program = (
            shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
        )
        self._playwright = sync_playwright().start()
        self._loop = asyncio.get_running_loop()
        with self._running():
            self.browser = self._playwright.chromium.launch(executable_path=program, args=_FLAGS)
            self._context = self.browser.new_context(viewport={"width": 1360, "height": 900})
            self._context.set_default_timeout(_PATIENCE_MS)

    @contextmanager
    def in_use(self):
        """The block leaves no tab and no cookie behind."""
        with self._running():
            yield self
            for page in self._context.pages:
                page.close()
            self._context.clear_cookies()

    def open_page(self, url, faults, ready=True):
        """Errors in the console and requests to other hosts are added to `faults`."""
        page, local = self._context.new_page(), (url, "data:", "blob:")
        page.on("pageerror", lambda error: faults.append(error))
        page.on("console", lambda message: message.type == "error" and faults.append(message.text))
        page.on("request", lambda request: request.url.startswith(local) or faults.append(request.url))
        page.goto(url)
        if ready:
            # `expect` alone would soon look only once a second.
            page.wait_for_function("examples => document.querySelector(examples)", arg=_EXAMPLES, polling=50)
            expect(page.locator(_EXAMPLES).first).to_be_visible()
        return page

    def close(self):
        with self._running():
            self._playwright.stop()

    @contextmanager
    def _running(self):
        """Playwright leaves its loop marked as running, which would fail `asyncio.run` in other tests."""
        asyncio._set_running_loop(self._loop)
        try:
            yield
        finally:
            asyncio._set_running_loop(None)
