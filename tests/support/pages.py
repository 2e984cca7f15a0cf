"""Working the page as a user does."""

from playwright.sync_api import expect


def cells(page, state):
    return page.locator(f'.cell[data-state="{state}"]')


def set_number(page, label, value):
    box = page.get_by_label(f"number input for {label}", exact=True).filter(visible=True)
    box.fill(str(value))
    box.blur()


def press(page, name):
    page.get_by_role("button", name=name, exact=True).click()


def generate(page, prompt):
    page.get_by_role("textbox", name="Prompt", exact=True).fill(prompt)
    press(page, "Generate")


def fill_mode(page):
    page.get_by_text("Fill in the blanks").click()
    expect(page.locator(".examples button").first).to_contain_text("[MASK]")


def without_early_stop(page):
    page.get_by_text("More settings").first.click()
    page.get_by_label("Early stop").uncheck()


def status(page):
    return page.locator(".player .status").filter(visible=True)
