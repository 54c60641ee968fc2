"""Using the page: finding a partition, reading it on a phone, and coming back to it."""

from collections.abc import Iterator

import pytest
from selenium.webdriver import Chrome, Keys

from harness.lab import Lab
from harness.waiting import wait_for
from observe.browser import phone, sees, texts
from observe.watched import Watched


@pytest.fixture(scope="module")
def degraded(tmp_path_factory: pytest.TempPathFactory) -> Iterator[Watched]:
    """Every partition is below its minimum, and only `wallets-0` has invisible records."""
    with Lab("highwater", tmp_path_factory.mktemp("degraded")) as lab:
        watched = Watched(lab, brokers=2)
        watched.create("back-orders", ",".join(["1:2"] * 30))
        watched.create("orders", "1:2,1:2")
        watched.create("wallets", "1:2")
        watched.cluster.stop(2)
        watched.write("wallets", *["x"] * 12_345, acks="1")
        yield watched


def names(page: dict[str, list[dict[str, object]]]) -> list[str]:
    return [f"{each['topic']}-{each['partition']}" for each in page["partitions"]]


@pytest.mark.parametrize(
    ("query", "first", "total"),
    [
        ("", ["wallets-0"], 33),
        ("status=invisible", ["wallets-0"], 33),
        ("topic=orders", ["orders-0", "orders-1", "back-orders-0"], 32),
        ("topic=Orders", ["orders-0", "orders-1", "back-orders-0"], 32),
        ("topic=orders-0", ["orders-0", "back-orders-0"], 2),
    ],
)
def test_what_is_sought_comes_first_and_is_counted(
    degraded: Watched, query: str, first: list[str], total: int
) -> None:
    page = degraded.page(101, query)
    assert names(page)[: len(first)] == first
    assert page["counts"] == {"below-minimum": total}
    assert any("broker 2 left the ISR" in event["text"] for event in page["events"])


def test_an_update_keeps_the_focus_and_the_selection(degraded: Watched, browser: Chrome) -> None:
    browser.get(degraded.cluster.urls[101])
    browser.find_element(value="topic").send_keys("wallet")
    sees(browser, "#partitions article:only-child", "wallets-0")
    browser.find_element("css selector", "#statuses button:nth-child(2)").send_keys(Keys.ENTER)
    sees(browser, "#statuses [aria-pressed=true]:focus", "below-minimum")
    browser.execute_script("""getSelection().selectAllChildren([...document.querySelectorAll("h3")]
        .find((title) => title.innerText.startsWith("wallets-0")))""")

    # This puts another card before the selected one.
    try:
        degraded.text("topics", "create", "old-wallets", "--replica-assignment", "1:2")
        degraded.write("old-wallets", "x", acks="1")
        sees(browser, "#partitions article:first-child", "old-wallets-0", "1 record written")
        assert browser.execute_script("return String(getSelection())").startswith("wallets-0")
        assert texts(browser, "#statuses :focus") == ["✕ below-minimum 2"]
    finally:
        degraded.text("topics", "delete", "old-wallets")


def test_nothing_overflows_on_a_phone(degraded: Watched, browser: Chrome) -> None:
    overflowing = """return [...document.querySelectorAll("html, article, .replicas, .tools")]
        .filter((each) => each.scrollWidth > each.clientWidth).map((each) => each.innerText)"""
    with phone(browser):
        browser.get(degraded.cluster.urls[101])
        browser.find_element(value="topic").send_keys("wallets")
        sees(browser, "#partitions", "(12,345 behind)")
        assert browser.execute_script(overflowing) == []


def test_a_hidden_tab_is_not_a_silent_node(degraded: Watched, browser: Chrome) -> None:
    browser.get(degraded.cluster.urls[101])
    sees(browser, "#partitions", "orders-0")
    # Hides the tab while its clocks jump a minute, and tells whether the banner ever showed.
    was_stale = browser.execute_async_script("""
        const done = arguments[0], banner = document.getElementById("stale");
        const pause = (ms) => new Promise((resolve) => setTimeout(resolve, ms));
        Object.defineProperty(document, "hidden", { value: true });
        document.dispatchEvent(new Event("visibilitychange"));
        for (const clock of [Date, performance]) {
          const now = clock.now.bind(clock);
          clock.now = () => now() + 60000;
        }
        let wasShown = false;
        const observer = new MutationObserver(() => (wasShown ||= !banner.hidden));
        observer.observe(banner, { attributes: true });
        pause(2500).then(() => done(wasShown));""")
    assert not was_stale


def test_a_stale_page_stays_readable_and_leads_to_another(lab: Lab, browser: Chrome) -> None:
    watched = Watched(lab, brokers=2)
    browser.get(watched.cluster.urls[1])
    sees(browser, "#brokers", "Broker 2")
    watched.cluster.kill(1)
    sees(browser, "#stale", "Stale", watched.cluster.urls[2])
    assert browser.find_element("tag name", "main").value_of_css_property("opacity") == "1"
    browser.find_element("css selector", "#stale a").click()
    wait_for("the other page", lambda: texts(browser, "#source") == ["as node 2 sees the cluster"])
