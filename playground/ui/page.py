"""The whole page."""

import sys
from typing import Any

import gradio as gr

from playground.bundled import asset
from playground.engines.base import Kind
from playground.serving.backend import Backend
from playground.serving.options import UPLOADS_KEPT
from playground.traces.feed import player_style
from playground.traces.history.keeper import Keeper
from playground.traces.history.store import HistoryStore
from playground.ui.controls import PRIVATE, Updates
from playground.ui.draft import PageDraft
from playground.ui.endpoints.runs import add_run_endpoints
from playground.ui.endpoints.studies import add_study_endpoints
from playground.ui.endpoints.sweep import add_sweep_endpoint
from playground.ui.model_menu import offered_models
from playground.ui.opening import Opener
from playground.ui.sessions import keep_calls_light
from playground.ui.tabs.compare import CompareTab
from playground.ui.tabs.history import HistoryTab
from playground.ui.tabs.image import ImageTab
from playground.ui.tabs.sweep import SweepTab
from playground.ui.tabs.text import TextTab
from playground.ui.uploads import drop_target
from playground.ui.visitors import visitors_notice

_STYLES = ("page.css", "starting-picture.css", "sweep/view.css", "history/list.css", "revise/view.css")


def build_page(backend: Backend) -> gr.Blocks:
    page = gr.Blocks(
        title="Diffusion Playground", analytics_enabled=False, fill_width=True, delete_cache=UPLOADS_KEPT
    )
    folder, room = backend.options.history_folder, int(backend.options.history_size * 1e6)
    keeper = Keeper(HistoryStore(folder, room) if folder else None)
    with page:
        visit = gr.HTML(
            html_template=asset("masthead.html"),
            js_on_load=asset("visit.js") + asset("sliders.js"),
            apply_default_css=False,
        )
        notice = gr.Markdown(visible=False, elem_classes="visitor-notice")
        with gr.Tabs(elem_classes="views") as tabs:
            with gr.Tab("Text", id="text"):
                text = TextTab(backend, keeper)
            with gr.Tab("Image", id="image") as tab:
                images = ImageTab(backend, keeper, tab)
            with gr.Tab("Compare", id="compare") as tab:
                compare = CompareTab(backend, keeper, tab)
            with gr.Tab("Sweep", id="sweep") as tab:
                sweep = SweepTab(backend, keeper, tab)
            with gr.Tab("History", id="history", visible=keeper.is_on) as tab:
                history = HistoryTab(backend, keeper, tab)
        # Outside the tabs, since what is in one does not exist until it has been opened.
        target = drop_target()
        images.take_pictures(target, tabs)
        opener = Opener(tabs, {"text": text, "image": images})
        opener.take_files(target)
        opener.take_entries(history, compare, sweep)
        drafted = [*text.drafted, *images.drafted, *compare.drafted, *sweep.drafted]
        menus: dict[Any, Kind] = {
            text.model_menu: "text",
            images.model_menu: "image",
            sweep.model_menu: "text",
        }

        def welcome() -> Updates:
            """The page is built once for everyone, and only an event tells who has opened it."""
            said = visitors_notice(keeper.is_on)
            offers = {menu: offered_models(backend, kind) for menu, kind in menus.items()}
            return offers | {notice: gr.update(value=said, visible=bool(said))}

        welcomed = page.load(welcome, None, [notice, *menus], **PRIVATE)
        returned = PageDraft(backend, keeper, drafted, [text.player, images.player]).wire(
            welcomed.then, visit
        )
        text.greet_after(returned)
        add_run_endpoints(backend)
        add_study_endpoints(backend)
        add_sweep_endpoint(backend)
    # The service has the queue that matters, so Gradio's lets everything through. On ZeroGPU None means 1.
    page.queue(max_size=sys.maxsize, default_concurrency_limit=None)
    # Gradio would look for work a thousand times a second, and take the GIL from the model each time.
    page._queue.sleep_when_free, page._queue.progress_update_sleep_when_free = 0.01, 0.1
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
