"""Opens a broker's dashboard in headless Chromium, and reads its tables as a user sees them."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from playwright.sync_api import Browser, ConsoleMessage, Page, expect, sync_playwright

from brokers import PATIENCE, Broker, eventually

Row = dict[str, str]

expect.set_options(timeout=PATIENCE * 1000)


@contextmanager
def chromium() -> Iterator[Browser]:
    program = os.environ.get("CHROMIUM") or shutil.which("chromium")
    assert program, "install chromium, or name it in CHROMIUM"
    with sync_playwright() as playwright:
        yield playwright.chromium.launch(
            executable_path=program, args=["--disable-gpu", "--disable-quic"]
        )


@contextmanager
def visiting(browser: Browser, broker: Broker) -> Iterator[Page]:
    """The first page. A script's error, a breach of the policy or a request elsewhere fails."""
    address = f"http://{broker.http_port.address}"
    faults: list[object] = []

    def note(message: ConsoleMessage) -> None:
        if message.type == "error" and not message.text.startswith("Failed to load resource"):
            faults.append(message.text)

    with browser.new_context(base_url=address, viewport={"width": 1280, "height": 900}) as context:
        context.set_default_timeout(PATIENCE * 1000)
        page = context.new_page()
        page.on("console", note)
        page.on("pageerror", lambda error: faults.append(error))
        page.on("dialog", lambda dialog: faults.append(dialog))
        page.on("request", lambda it: None if it.url.startswith(address) else faults.append(it))
        page.goto("/")
        yield page
    assert not faults


def follow(page: Page, *links: str) -> None:
    for link in links:
        with page.expect_navigation():
            page.get_by_role("link", name=link, exact=True).first.click()


def press(page: Page, button: str) -> None:
    """Sends a form, and waits for the answer."""
    with page.expect_navigation():
        page.get_by_role("button", name=button, exact=True).click()


def fill(page: Page, fields: dict[str, object]) -> None:
    for name, value in fields.items():
        page.locator(f"[name='{name}']").fill(str(value))


def table(page: Page, id: str) -> list[Row]:
    """Each row's cells by their headings."""
    cells = "rows => rows.map(row => [...row.cells].map(cell => cell.innerText))"
    headings, *rows = page.locator(f"#{id} tr").evaluate_all(cells)
    return [dict(zip(headings, row, strict=True)) for row in rows]


def column(page: Page, id: str, heading: str) -> list[str]:
    return [row[heading] for row in table(page, id)]


def reload_until(page: Page, id: str, heading: str, expected: list[str]) -> None:
    """Waits until a column has these cells, in any order."""

    def shows() -> bool:
        page.reload()
        return sorted(column(page, id, heading)) == sorted(expected)

    eventually(f"{heading} shows {expected}", shows)


def photograph(page: Page, name: str) -> None:
    """Saves the page, light and dark, if SCREENSHOTS names a folder."""
    if folder := os.environ.get("SCREENSHOTS"):
        for scheme in ("dark", "light"):
            page.emulate_media(color_scheme=scheme)
            page.screenshot(path=Path(folder) / f"{name}-{scheme}.png", full_page=True)
