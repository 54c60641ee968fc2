"""A controller that is restored from an old copy, and the way back for what it forgot."""

import json
import shutil
from contextlib import closing
from pathlib import Path

from harness import messages
from harness.child import run
from harness.messages import Error
from harness.peer import Peer, create_topic
from harness.processes import ProcessCluster
from harness.state import wait_for_full_isr
from harness.systems import highwater_binary
from limits.capped import CappedHighwater

CONTROLLER = 101


def test_a_topic_that_a_restored_controller_lacks_is_listed_and_can_be_served_again(
    tmp_path: Path,
) -> None:
    batch = messages.batch(messages.record(b"paid"))
    cluster = ProcessCluster(CappedHighwater(), tmp_path, brokers=1, controllers=1)

    def set_aside(*options: str) -> str:
        command = ["set-aside", "--bootstrap-server", cluster.bootstrap, *options]
        return run([highwater_binary(), *command]).stdout

    with closing(cluster):
        cluster.start_all()
        metadata, copy = cluster.processes[CONTROLLER].data, tmp_path / "copy"
        shutil.copytree(metadata, copy)
        create_topic(cluster.bootstrap, "orders", partitions=1)
        with Peer(cluster.bootstrap) as peer:
            assert peer.produce(messages.produce("orders", [(0, batch)])) == [(Error.NONE, 0)]
        cluster.stop(1)
        cluster.stop(CONTROLLER)
        shutil.rmtree(metadata)
        copy.rename(metadata)
        cluster.start_all()

        cluster.await_log(1, "metadata is older than")
        [replica] = json.loads(set_aside("--json"))["replicas"]
        assert (replica["broker"], replica["topic"], replica["partition"]) == (1, "orders", 0)
        assert replica["bytes"] >= len(batch)
        assert "went back" in replica["reason"]
        assert replica["path"] in set_aside()

        create_topic(cluster.bootstrap, "found", partitions=1)
        cluster.stop(1)
        new = cluster.processes[1].data / "found-0"
        for file in new.iterdir():
            if file.name != "partition.metadata":
                file.unlink()
        others = shutil.ignore_patterns("partition.metadata")
        shutil.copytree(replica["path"], new, ignore=others, dirs_exist_ok=True)
        cluster.start(1)
        wait_for_full_isr(cluster, "found")
        cluster.await_log(1, "1 replica(s) of")
        with Peer(cluster.bootstrap) as peer:
            [read] = peer.fetch(messages.fetch("found", [0]))
        assert read[16:] == batch[16:]

        shutil.rmtree(Path(replica["path"]).parent)
        assert set_aside() == "Nothing is set aside on brokers [1].\n"
