"""The console's browser for records: what it finds, what it costs, and who is shown it."""

from collections.abc import Iterator
from typing import Any

import pytest
from selenium.webdriver import Chrome

from harness import web
from harness.batches import YESTERDAY_MS, batch, record
from harness.cluster import Settings
from harness.lab import Lab
from harness.stuck import QUICK_CHECKS, STATE_TOPIC, begin, transactional
from harness.waiting import PATIENCE_S, wait_for
from observe.browser import click, forget_last_page, overflowing, phone, sees, texts
from observe.watched import Watched

# Broker 2 has none of these.
SHOWING: Settings = {"http.records.anonymous.enable": "true", "http.host.names": "kafka1.example"}

# The sizes of each partition's batches. Pages of 50 end both within batches and between them.
BATCHES = {0: [1, 70, 2, 1, 1, 30], 1: [5] * 9, 2: []}
ALL = [(index, offset) for index, sizes in BATCHES.items() for offset in range(sum(sizes))]
MARKUP = "<img src=x onerror=alert(1)></pre><script>alert(2)</script>\x1b[2J\u202e"


def time_of(partition: int, offset: int) -> int:
    return YESTERDAY_MS + 10 * offset + partition


@pytest.fixture(scope="module")
def watched(module_lab: Lab) -> Watched:
    settings = {**QUICK_CHECKS, "log.segment.bytes": 1 << 20}
    own = {1: SHOWING, 101: SHOWING}
    watched = Watched(module_lab, brokers=2, settings=settings, own_settings=own)
    watched.create("orders", "1:2,2:1,1:2")
    for index, sizes in BATCHES.items():
        first = 0
        for size in sizes:
            values = (f"order {index}/{first + each}.".encode() for each in range(size))
            records = [record(at, after_ms=10 * at, value=it) for at, it in enumerate(values)]
            times = time_of(index, first), time_of(index, first + size - 1)
            whole = batch(records, codec="gzip", time_ms=times[0], max_time_ms=times[1])
            watched.append("orders", whole, partition=index, leader=1 + index % 2)
            first += size
    return watched


def pages(watched: Watched, name: str, node: int = 101, **query: str | int) -> Iterator[Any]:
    cursor = ""
    while cursor is not None:
        page = watched.view(node, "records", name=name, cursor=cursor, **query)
        assert page["unread"] == []
        yield page
        cursor = page["cursor"]


def places(watched: Watched, name: str, node: int = 101, **query: str | int) -> list[Any]:
    found = [each for page in pages(watched, name, node, **query) for each in page["records"]]
    return [(each["partition"], each["offset"]) for each in found]


@pytest.mark.parametrize("node", [1, 101])
def test_paging_shows_every_record_once_in_the_order_of_time(watched: Watched, node: int) -> None:
    in_time = sorted(ALL, key=lambda place: time_of(*place))
    assert places(watched, "orders", node, order="oldest") == in_time
    assert places(watched, "orders", node) == in_time[::-1]


def test_a_read_starts_at_an_offset_or_a_time_and_includes_it(watched: Watched) -> None:
    assert places(watched, "orders", partition=0, offset=2) == [(0, 2), (0, 1), (0, 0)]
    assert places(watched, "orders", partition=1, offset=44, order="oldest") == [(1, 44)]
    assert places(watched, "orders", partition=1, offset=10**18, order="oldest") == []
    assert places(watched, "orders", time=time_of(0, 1)) == [(0, 1), (1, 0), (0, 0)]
    assert places(watched, "orders", time=time_of(0, 104), order="oldest") == [(0, 104)]
    assert places(watched, "orders", containing="/7.") == [(1, 7), (0, 7)]


@pytest.mark.parametrize(
    ("query", "status", "cause"),
    [
        ("name=absent", 404, "no such topic"),
        ("name=orders&partition=3", 400, "no partition 3. Its last is 2"),
        ("name=orders&offset=-1", 400, "The offset must be a whole number"),
        ("name=orders&time=soon", 400, "The time must be a whole number"),
        ("name=orders&cursor=0", 400, "The offset must be a whole number"),
        ("name=orders&containing=" + "x" * 1025, 400, "1024 bytes at most"),
    ],
    ids=lambda value: str(value)[:30],
)
def test_a_bad_query_is_told_its_fault(
    watched: Watched, query: str, status: int, cause: str
) -> None:
    answer = web.request(watched.cluster.urls[1], f"/console/records.json?{query}")
    assert (answer[0], cause in answer[1]) == (status, True), answer


@pytest.mark.parametrize(
    ("node", "headers", "cause"),
    [
        (2, {}, "They need a login"),
        (1, {"Host": "rebound.example:9292"}, "http.host.names"),
        (1, {"Sec-Fetch-Site": "cross-site"}, "Another site"),
        (1, {"Sec-Fetch-Site": "same-site"}, "Another site"),
        (1, {"Host": "kafka1.example:9292", "Sec-Fetch-Site": "same-origin"}, None),
        (1, {"Host": "localhost:9292"}, None),
    ],
)
def test_without_a_login_records_need_the_setting_and_the_nodes_own_origin(
    watched: Watched, node: int, headers: dict[str, str], cause: str | None
) -> None:
    url = watched.cluster.urls[node]
    status, text = web.request(url, "/console/records.json?name=orders", headers=headers)
    assert (status, "order 0/" in text) == ((403, False) if cause else (200, True))
    assert (cause or "") in text


def test_a_search_through_large_records_is_bounded_and_goes_on(watched: Watched) -> None:
    watched.create("large", "1")
    watched.write("large", "needle")
    watched.command.succeeds("produce", "large", stdin=("€" * 300_000 + "\n").encode() * 40)
    for order in ("", "oldest"):
        found = list(pages(watched, "large", containing="needle", order=order))
        assert len(found) > 1
        assert [each["offset"] for page in found for each in page["records"]] == [0]
        assert sum(page["examined"] for page in found) == 41

    (value,) = (
        each["value"] for each in watched.view(1, "records", name="large", only=1)["records"]
    )
    assert (value["bytes"], value["is_cut"], set(value["text"])) == (900_000, True, {"€"})


def test_aborted_and_open_transactions_are_marked(watched: Watched) -> None:
    watched.create(STATE_TOPIC, "2")
    watched.create("ledger", "1")
    producer = transactional(watched.cluster, "teller")
    begin(producer, ledger=["undone"]).abort_transaction(PATIENCE_S)
    begin(producer, ledger=["done"]).commit_transaction(PATIENCE_S)
    begin(producer, ledger=["open"])
    found = watched.view(101, "records", name="ledger")["records"]
    outcomes = [(each["value"]["text"], each["outcome"]) for each in found]
    assert outcomes == [("open", "held-back"), ("done", "visible"), ("undone", "aborted")]
    producer.abort_transaction(PATIENCE_S)


def test_any_bytes_are_shown_as_text(watched: Watched, browser: Chrome) -> None:
    watched.create("hostile", "1")
    markup = MARKUP.encode()
    records = [
        record(0, key=markup, value=markup, headers=[(markup, markup), (b"none", None)] * 20),
        record(1, key=b"", value=b"\x00\xff\xfe"),
        record(2, value=b'{"id":12345678901234567890,"id":[{}, "a,\\"b"]}'),
        record(3, key=b"w" * 3000, value=None),
    ]
    watched.append("hostile", batch(records))
    forget_last_page(browser)
    with phone(browser):
        browser.get(f"{watched.cluster.urls[1]}/?view=topic&name=hostile&tab=records")
        sees(browser, "#records", "hex00 ff fe", "empty", "null")
        browser.execute_script("document.querySelectorAll('summary').forEach((it) => it.click())")
        sees(browser, "#records pre", r"</pre><script>alert(2)</script>\u001b[2J\u202e")
        sees(browser, "#records pre", r'{ "id": 12345678901234567890, "id": [ {}, "a,\"b" ] }')
        sees(browser, "#records dt", "the first 32")
        assert overflowing(browser) == []
    assert browser.execute_script("return document.querySelector('main img, main script')") is None
    assert browser.get_log("browser") == []  # type: ignore[no-untyped-call]


def test_the_browser_pages_and_searches(watched: Watched, browser: Chrome) -> None:
    browser.get(f"{watched.cluster.urls[101]}/?view=topic&name=orders")
    click(browser, "#partition-table a", "Partition 0")
    sees(browser, "#records details:first-of-type", "order 0/104.")
    click(browser, "#onward")
    sees(browser, "#records details:first-of-type", "order 0/54.")
    browser.back()
    sees(browser, "#records details:first-of-type", "order 0/104.")
    browser.find_element(value="containing").send_keys("/99.")
    wait_for("one record", lambda: len(texts(browser, "#records details")) == 1)
    sees(browser, "#examined", "1 record found among 105")

    browser.get(f"{watched.cluster.urls[2]}/?view=topic&name=orders&tab=records")
    sees(browser, "#refusal", "Records are not shown", "http.records.anonymous.enable")
