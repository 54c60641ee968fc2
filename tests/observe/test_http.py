"""The HTTP listener, and the page in a browser."""

import re
import socket
from contextlib import ExitStack
from pathlib import Path

from selenium.webdriver import Chrome

from harness import REPOSITORY, web
from harness.command import Highwater
from harness.lab import Lab
from harness.ports import LOOPBACK, free_ports
from harness.rdkafka import commit_offset
from harness.waiting import wait_for
from observe.browser import sees, texts
from observe.watched import Watched


def test_requests_bytes_and_elections_are_counted(lab: Lab) -> None:
    watched = Watched(lab, settings={"offsets.topic.num.partitions": 1})
    urls = watched.cluster.urls
    watched.create("orders", "1:2:3")
    watched.write("orders", "x" * 50_000)
    commit_offset(watched.cluster, "billing", "orders", 0)

    leader = web.Metrics(urls[1])
    assert leader.get("request_duration_seconds_count", api="Produce", caller="client") == 1
    assert 50_000 < (leader.get("request_bytes_total", api="Produce") or 0) < 51_000
    assert (leader.get("response_bytes_total", api="Fetch", caller="broker") or 0) > 100_000

    watched.text("consume", "orders", "--group", "billing", "--to-end")
    watched.text("topics", "create", "orders", code=1)
    exported = {name for url in urls.values() for name in web.Metrics(url).names}
    for file in ("config/alerts.yml", "docs/observing.md"):
        # Only a node with TLS or a link has the ones left out, and their suites check them.
        assert set(
            re.findall(r"highwater_(?!certificate_|tls_|link_)\w+", (REPOSITORY / file).read_text())
        ) <= exported | {"highwater_request_duration_seconds"}

    watched.text("topics", "delete", "__consumer_offsets")
    watched.cluster.stop(1)
    controller = web.Metrics(urls[101])
    assert controller.get("elections_total", kind="isr") == controller.get("elections_total") == 1
    assert controller.get("quorum_voter_in_step") == controller.get("controller_active") == 1


def test_it_is_read_only_and_outlasts_bad_callers(lab: Lab) -> None:
    url = Watched(lab, brokers=1).cluster.urls[1]
    assert web.request(url, "/metrics", "POST")[0] == 405
    assert web.request(url, "/../server.properties")[0] == 404
    assert web.request(url, "/page.json?page=-1&topic=%ff%00&status=x")[0] == 200
    with ExitStack() as held:
        address = (LOOPBACK, int(url.rsplit(":", 1)[1]))
        for number in range(100):
            caller = held.enter_context(socket.create_connection(address))
            caller.sendall(b"\xff" * 100 if number % 2 else b"GET / HT")
        assert web.request(url, "/healthz") == (200, "ok\n")


def test_a_broker_without_controllers_is_alive_and_not_ready(
    highwater: Highwater, tmp_path: Path
) -> None:
    own, voter, page = (f"{LOOPBACK}:{port}" for port in free_ports(3))
    (file := tmp_path / "broker.properties").write_text(
        f"process.roles=broker\nnode.id=1\nlisteners=PLAINTEXT://{own}\n"
        f"controller.quorum.voters=101@{voter}\nlog.dirs={tmp_path}/data\nhttp.listener={page}\n"
    )
    with socket.create_server((LOOPBACK, int(page.split(":")[1]))):
        assert f"cannot listen on {page}" in highwater.fails("server", file)
    server = highwater.start("server", file)
    wait_for("its address", server.stderr.read_text, lambda log: f"http://{page}/" in log)
    checks = [web.request(f"http://{page}", path)[0] for path in ("/healthz", "/readyz")]
    assert checks == [200, 503]
    assert web.Metrics(f"http://{page}").get("offline_partitions") is None


def test_the_page_follows_a_failure_and_says_when_it_is_stale(lab: Lab, browser: Chrome) -> None:
    markup = "<img src=x onerror=alert(1)>"
    watched = Watched(lab, own_settings={2: {"broker.rack": markup}})
    url = watched.cluster.urls[101]
    watched.create("orders", "1:2")
    watched.write("orders", "a", "b")
    browser.get(url)
    sees(browser, "#partitions", "✓ healthy", "★ leader", "● ISR")
    sees(browser, "#brokers", markup)
    sees(browser, "#risks", "--replication-factor 3")

    watched.cluster.kill(2)
    watched.partition("orders", "below-minimum")
    watched.write("orders", "c", "d", acks="1")
    sees(browser, "#partitions", "✕ below-minimum", "◐ ELR, down", "2 (2 behind)")
    sees(browser, "#events", "broker 2 left the ISR: its process is gone")
    widths = "return [...document.querySelectorAll('.track > div')].map((d) => d.style.cssText)"
    half = ["width: 50%;", "width: 50%;", "left: 50%;", "width: 50%;", "width: 0%;", "left: 50%;"]
    assert browser.execute_script(widths) == half
    loaded = browser.execute_script("return performance.getEntries().map((each) => each.name)")
    assert all(name.startswith(url) for name in loaded if "://" in name)

    assert not texts(browser, "#stale")
    watched.cluster.kill(101)
    sees(browser, "#stale", "Stale: this node has not answered")
    watched.cluster.start(101)
    wait_for("the notice to go", lambda: not texts(browser, "#stale"))


def test_ten_thousand_partitions_fit_on_one_screen(lab: Lab, browser: Chrome) -> None:
    watched = Watched(lab, brokers=2, settings={"default.replication.factor": 1})
    watched.create("needle", "2")
    watched.cluster.stop(2)
    for topic in range(10):
        watched.text("topics", "create", f"hay{topic}", "--partitions", 1000)

    browser.get(watched.cluster.urls[101])
    sees(browser, "#statuses", "all 10,001", "offline 1 ✓", "healthy 10,000")
    titles = texts(browser, "#partitions h3")
    assert (len(titles), titles[0]) == (24, "needle-0 ✕ offline")
    browser.find_element(value="next").click()
    sees(browser, "#position", "2 of 417")
    browser.find_element(value="topic").send_keys("hay7")
    sees(browser, "#position", "1 of 42")
    assert len(watched.text("explain").splitlines()) < 30
