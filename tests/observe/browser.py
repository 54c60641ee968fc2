"""Headless Chromium, which can reach nothing but loopback."""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from selenium.webdriver import Chrome, ChromeOptions, ChromeService

from harness.ports import LOOPBACK
from harness.waiting import wait_for

_FLAGS = (
    "--headless",
    "--disable-gpu",
    "--disable-dev-shm-usage",
    "--disable-background-networking",
    "--disable-component-update",
    "--no-proxy-server",
    f"--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE {LOOPBACK}",
    "--window-size=1400,1000",
)


@contextmanager
def chromium(profile: Path) -> Iterator[Chrome]:
    program, driver = shutil.which("chromium"), shutil.which("chromedriver")
    assert program, "chromium is not installed"
    assert driver, "chromedriver is not installed"
    options = ChromeOptions()
    options.binary_location = program
    options.set_capability("goog:loggingPrefs", {"browser": "ALL"})
    # Chromium's sandbox refuses to run as root.
    as_root = ["--no-sandbox"] if os.geteuid() == 0 else []
    for flag in (*_FLAGS, *as_root, f"--user-data-dir={profile}"):
        options.add_argument(flag)
    with Chrome(options, ChromeService(driver)) as browser:
        yield browser


@contextmanager
def phone(browser: Chrome) -> Iterator[None]:
    """Narrower than Chromium lets its window be."""
    screen = {"width": 360, "height": 780, "deviceScaleFactor": 1, "mobile": False}
    browser.execute_cdp_cmd("Emulation.setDeviceMetricsOverride", screen)
    try:
        yield
    finally:
        browser.execute_cdp_cmd("Emulation.clearDeviceMetricsOverride", {})


def texts(browser: Chrome, selector: str) -> list[str]:
    """Of the visible elements, read in one step, since the page redraws itself."""
    script = """return [...document.querySelectorAll(arguments[0])]
        .filter((each) => each.checkVisibility())
        .map((each) => each.innerText.replace(/\\s+/g, " "))"""
    return list(browser.execute_script(script, selector))


def sees(browser: Chrome, selector: str, *phrases: str) -> None:
    wait_for(
        f"{selector} to show {phrases}",
        lambda: " ".join(texts(browser, selector)),
        lambda shown: all(phrase in shown for phrase in phrases),
    )


def click(browser: Chrome, selector: str, text: str = "") -> None:
    """On the first such element that has the text, once there is one."""
    script = """const found = [...document.querySelectorAll(arguments[0])]
        .find((each) => each.textContent.includes(arguments[1]));
        found?.click();
        return found != null"""
    wait_for(f"{selector} with {text!r}", lambda: browser.execute_script(script, selector, text))


def overflowing(browser: Chrome) -> list[str]:
    """The text of whatever reaches past the window's edge, or is wider than its box."""
    script = """return [...document.querySelectorAll("html, .card, .tools, .figures, td, nav")]
        .filter((each) => each.scrollWidth > each.clientWidth + 1
            || each.getBoundingClientRect().right > innerWidth)
        .map((each) => each.innerText.slice(0, 200))"""
    return list(browser.execute_script(script))


def forget_last_page(browser: Chrome) -> None:
    """Empties the log, to which an open page would go on adding that its cluster is gone."""
    browser.get("about:blank")
    browser.get_log("browser")  # type: ignore[no-untyped-call]
