"""The example notebook, run by a real kernel and shown in Chromium."""

import json
import sys

import pytest
from playwright.sync_api import expect

from tests.support.servers import ROOT

pytestmark = pytest.mark.slow


@pytest.fixture
def outputs(tmp_path, monkeypatch):
    """The HTML that the cells give. The kernel is this Python, and listens on no port."""
    import nbformat
    from jupyter_client import AsyncKernelManager
    from nbclient import NotebookClient

    spec = tmp_path / "kernels" / "tests" / "kernel.json"
    spec.parent.mkdir(parents=True)
    command = [sys.executable, "-m", "ipykernel_launcher", "-f", "{connection_file}"]
    spec.write_text(json.dumps({"argv": command, "display_name": "tests", "language": "python"}))
    for name in ("JUPYTER_PATH", "IPYTHONDIR"):
        monkeypatch.setenv(name, str(tmp_path))
    kernel = AsyncKernelManager(kernel_name="tests", transport="ipc", ip=str(tmp_path / "k"))
    notebook = nbformat.read(ROOT / "examples" / "sudoku.ipynb", as_version=4)
    NotebookClient(notebook, kernel, timeout=300).execute(cwd=ROOT, cleanup_kc=True)
    shown = (output for cell in notebook.cells for output in cell.get("outputs", ()))
    return [output.data["text/html"] for output in shown if output.output_type == "execute_result"]


def test_the_example_shows_a_player_a_table_a_pair_and_a_plot(outputs, request):
    page, faults = request.getfixturevalue("browser").new_page(), []  # its loop would disturb the kernel's
    page.on("pageerror", lambda error: faults.append(error))
    page.set_content("".join(outputs))
    expect(page.get_by_title("Player")).to_have_count(3)
    for player in page.get_by_title("Player").all():
        player.scroll_into_view_if_needed()  # a frame out of sight is not drawn
        expect(player.content_frame.locator('[data-state="given"]')).to_have_count(30)
    expect(page.locator("table.dataframe")).to_contain_text("count")
    expect(page.locator("svg circle")).to_have_count(3)
    page.get_by_text("Cells", exact=True).click()
    expect(page.get_by_title("Sweep").content_frame.locator("body")).to_contain_text("Finished 24 of 24")
    page.context.close()
    assert faults == []
