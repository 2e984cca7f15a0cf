"""Still figures, Sudoku's grid, and two runs in one file."""

from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import Image
from playwright.sync_api import expect

import playground
from playground import Comparison, PlaygroundError
from playground.ui.examples import PUZZLE, TWO_WORDS
from tests.support.oracle import ORACLE, tiny

MARKUP = "</svg><script>alert(1)</script> & \x00\x1b"


def texts(path):
    return [node.text for node in ElementTree.parse(path).iter("{http://www.w3.org/2000/svg}text")]


@pytest.fixture(scope="module")
def pair():
    return Comparison(*(tiny("llada").generate(MARKUP, length=8, steps=n, early_stop=False) for n in (8, 2)))


def test_a_figure_shows_the_steps_and_keeps_text_as_text(tmp_path):
    trace = tiny("llada").generate(MARKUP, canvas="<b> [MASK*4]", early_stop=False)
    for name in ("run.svg", "run.png"):
        trace.save(tmp_path / name)
    said = texts(tmp_path / "run.svg")
    assert [text for text in said if text.startswith("step")] == [f"step {step}" for step in range(5)]
    assert said[0].startswith("Prompt: </svg><script>alert(1)</script> &")
    assert str(ORACLE) not in (tmp_path / "run.svg").read_text()
    root = ElementTree.parse(tmp_path / "run.svg").getroot()
    assert Image.open(tmp_path / "run.png").size == tuple(
        3 * int(root.get(side)) for side in ("width", "height")
    )


def test_a_sudoku_is_drawn_as_a_grid(tmp_path):
    trace = playground.load("sudoku").generate(PUZZLE, steps=3)
    for name in ("run.gif", "run.svg"):
        trace.save(tmp_path / name)
    dark = np.asarray(Image.open(tmp_path / "run.gif").convert("L")) < 60
    assert [(dark.sum(axis) > 360).sum() for axis in (0, 1)] == [
        8,
        8,
    ]  # four lines each way, two pixels thick
    assert "".join(text for text in texts(tmp_path / "run.svg") if len(text) == 1)[:-1].endswith(trace.text)


def test_an_image_runs_figure_has_its_samples_and_guesses(tmp_path):
    playground.open_trace(ORACLE.parent / "released" / "image.json").save(tmp_path / "run.svg")
    assert len(list(ElementTree.parse(tmp_path / "run.svg").iter("{http://www.w3.org/2000/svg}image"))) >= 4


def test_a_comparison_is_one_gif_and_refuses_what_it_cannot_be(pair, tmp_path):
    pair.save(tmp_path / "both.gif")
    assert Image.open(tmp_path / "both.gif").n_frames == 9
    for call, message in [
        (lambda: pair.save(tmp_path / "both.png"), r"saved as \.html or \.gif"),
        (lambda: playground.compare("Hi", "steps=1", {}), "left must be settings"),
        (lambda: playground.advise("a text"), "trace must be a Trace"),
    ]:
        with pytest.raises(PlaygroundError, match=message):
            call()


def test_saved_pages_play_both_runs_and_tell_why_without_a_model(pair, browser, tmp_path):
    pair.save(tmp_path / "both.html")
    pair.left.save(tmp_path / "left.html")
    [(_, inspected)] = tiny("llada").inspect(pair.left, 0).looks[-1:]
    with browser.new_context(offline=True) as context:
        page = context.new_page()
        for name, cells in (("both.html", 16), ("left.html", 8)):
            page.goto((tmp_path / name).as_uri())
            page.locator(".scroller").press("End")
            expect(page.locator('.cell[data-state="final"]')).to_have_count(cells)
            page.locator(".cell").first.dispatch_event("click")
            shares = [float(text[:-1]) / 100 for text in page.locator(".candidate small").all_text_contents()]
            assert shares == pytest.approx([one.probability for one in inspected], abs=0.006)


def test_the_example_of_parallel_decoding_fails_in_one_step_alone(modernbert):
    one, two = (modernbert.generate(canvas=TWO_WORDS, steps=steps).text for steps in (1, 2))
    assert (one[-12:], two[-9:]) == ("New Angeles.", "New York.")
