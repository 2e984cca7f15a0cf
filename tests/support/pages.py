"""Working the page as a user does."""

from base64 import b64encode

from playwright.sync_api import expect

_DROP = """([target, content]) => {
  const dataTransfer = new DataTransfer();
  dataTransfer.items.add(new File([Uint8Array.from(atob(content), (c) => c.charCodeAt(0))], "dropped.png"));
  const drop = new DragEvent("drop", { dataTransfer, bubbles: true, cancelable: true });
  document.querySelector(target).dispatchEvent(drop);
}"""


def cells(page, state):
    return page.locator(f'.cell[data-state="{state}"]')


def set_number(page, label, value):
    box = number(page, label)
    box.fill(str(value))
    box.blur()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def generate(page, prompt):
    prompt_box(page).fill(prompt)
    press(page, "Generate")


def fill_mode(page):
    page.get_by_text("Fill in the blanks").click()
    expect(page.locator(".examples button").first).to_contain_text("[MASK]")


def without_early_stop(page):
    page.get_by_text("More settings").first.click()
    page.get_by_label("Early stop").uncheck()


def status(page):
    return page.locator(".player .status").filter(visible=True)


def number(page, label):
    return page.get_by_label(f"number input for {label}", exact=True).filter(visible=True)


def prompt_box(page):
    return page.get_by_role("textbox", name="Prompt", exact=True)


def turn_to(page, tab):
    page.get_by_role("tab", name=tab).click()


def choose(page, label, value):
    box = page.get_by_label(label, exact=True).filter(visible=True)
    box.fill(str(value))
    box.press("Enter")


def finish(page, prompt):
    """Generates, and waits for that run and not for the one before."""
    before = page.locator(".player").filter(visible=True).get_attribute("data-run") or ""
    generate(page, prompt)
    expect(page.locator(".player").filter(visible=True)).not_to_have_attribute("data-run", before)
    expect(status(page)).to_contain_text("Finished")


def open_file(page, path):
    with page.expect_file_chooser() as chooser:
        press(page, "Open…")
    chooser.value.set_files(path)


def open_images(page):
    turn_to(page, "Image")
    expect(page.locator(".model-line").filter(visible=True)).to_contain_text("CPU")
    expect(page.get_by_label("Model", exact=True).filter(visible=True)).not_to_have_value(
        "Default for this machine"
    )
    return page


def drop(page, content, target="body"):
    page.evaluate(_DROP, [target, b64encode(content).decode()])


def reload(page):
    page.evaluate("console.error = () => {}")  # Gradio logs its own abort, in the page that is discarded
    page.reload()
    expect(page.locator(".examples button").first).to_be_visible()


def finished_traces(server, monkeypatch):
    traces = []
    monkeypatch.setattr(server.service, "on_finish", [lambda job: traces.append(job.trace)])
    return traces
