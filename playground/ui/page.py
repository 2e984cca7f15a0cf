"""The whole page."""

import sys
from typing import Any

import gradio as gr

from playground.bundled import asset
from playground.serving.service import Service
from playground.traces.feed import player_style
from playground.traces.history.keeper import Keeper
from playground.traces.history.store import HistoryStore
from playground.ui.draft import PageDraft
from playground.ui.endpoints.runs import add_run_endpoints
from playground.ui.endpoints.sessions import keep_calls_light
from playground.ui.endpoints.sweep import add_sweep_endpoint
from playground.ui.opening import Opener
from playground.ui.tabs.compare import CompareTab
from playground.ui.tabs.history import HistoryTab
from playground.ui.tabs.image import ImageTab
from playground.ui.tabs.sweep import SweepTab
from playground.ui.tabs.text import TextTab
from playground.ui.unread import UnreadResults
from playground.ui.uploads import drop_target

_STYLES = ("page.css", "starting-picture.css", "sweep/view.css", "history/list.css")
_UPLOADS_KEPT = (600, 3600)  # seconds: how often they are looked at, and the age at which they go


def build_page(service: Service) -> gr.Blocks:
    page = gr.Blocks(
        title="Diffusion Playground", analytics_enabled=False, fill_width=True, delete_cache=_UPLOADS_KEPT
    )
    folder, room = service.options.history_folder, int(service.options.history_size * 1e6)
    keeper = Keeper(HistoryStore(folder, room) if folder else None)
    with page:
        visit = gr.HTML(
            html_template=asset("masthead.html"),
            js_on_load=asset("visit.js") + asset("sliders.js"),
            apply_default_css=False,
        )
        with gr.Tabs(elem_classes="views") as tabs:
            with gr.Tab("Text", id="text"):
                text = TextTab(service, keeper)
            with gr.Tab("Image", id="image") as tab:
                images = ImageTab(service, keeper, tab)
            with gr.Tab("Compare", id="compare") as tab:
                compare = CompareTab(service, keeper, tab)
            with gr.Tab("Sweep", id="sweep") as tab:
                sweep = SweepTab(service, keeper, tab)
            with gr.Tab("History", id="history", visible=keeper.is_on) as tab:
                history = HistoryTab(service, keeper, tab)
        # Outside the tabs, since what is in one does not exist until it has been opened.
        target = drop_target()
        images.take_pictures(target, tabs)
        opener = Opener(tabs, {"text": text, "image": images})
        opener.take_files(target)
        opener.take_entries(history, compare, sweep)
        drafted = [*text.drafted, *images.drafted, *compare.drafted, *sweep.drafted]
        returned = PageDraft(service, keeper, drafted, [text.player, images.player]).wire(page, visit)
        text.greet_after(returned)
        add_run_endpoints(service)
        add_sweep_endpoint(service)
    # The service has the queue that matters, so Gradio's lets everything through. On ZeroGPU None means 1.
    page.queue(max_size=sys.maxsize, default_concurrency_limit=None)
    # Gradio would look for work a thousand times a second, and take the GIL from the model each time.
    page._queue.sleep_when_free, page._queue.progress_update_sleep_when_free = 0.01, 0.1
    UnreadResults(page._queue)
    keep_calls_light(page)
    return page


def launch_options() -> dict[str, Any]:
    theme = gr.themes.Base(
        primary_hue="indigo",
        neutral_hue="zinc",
        radius_size="md",
        font=["ui-sans-serif", "system-ui", "sans-serif"],
        font_mono=["ui-monospace", "Consolas", "monospace"],
    ).set(
        body_background_fill="*neutral_50",
        body_text_color_subdued="*neutral_500",
        block_info_text_color="*neutral_500",
        block_title_text_color="*body_text_color",
        block_title_text_weight="600",
        button_primary_background_fill="*primary_600",
        button_primary_background_fill_hover="*primary_700",
        input_border_width="1px",
    )
    style = "".join(map(asset, _STYLES)) + player_style()
    return {"theme": theme, "head": f"<style>{style}</style>", "footer_links": ["api", "settings"]}
