"""config/kubernetes. Kubernetes makes and places the pods, and the test plays the kubelet."""

import re
import shutil
from collections.abc import Iterator
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any

import pytest

from compose.control_plane import PROGRAMS, ControlPlane
from harness import REPOSITORY, images, web
from harness.child import Child, run
from harness.images import Running
from harness.waiting import assert_stays, wait_for

pytestmark = [
    pytest.mark.only_on("compose"),
    pytest.mark.slow,
    pytest.mark.timeout(900),
    pytest.mark.skipif(not all(map(shutil.which, PROGRAMS)), reason=f"needs {', '.join(PROGRAMS)}"),
]

# Without its rule for zones, the scheduler would as soon use the second machine of a zone.
ZONES = {"a1": "a", "a2": "a", "b1": "b", "b2": "b", "c1": "c"}
BROKERS = ["broker-1", "broker-2", "broker-3"]
CONTROLLERS = ["controller-101", "controller-102", "controller-103"]


@pytest.fixture(scope="module")
def kubernetes(tmp_path_factory: pytest.TempPathFactory) -> Iterator[ControlPlane]:
    with closing(ControlPlane(tmp_path_factory.mktemp("kubernetes"))) as kubernetes:
        kubernetes.start()
        for machine, zone in ZONES.items():
            kubernetes.add_machine(machine, zone)
        strictly = ("--validate=strict", "--warnings-as-errors")
        kubernetes.kubectl("apply", "--kustomize", REPOSITORY / "config/kubernetes", *strictly)
        wait_for(
            "six pods to be placed",
            lambda: [
                name for name, it in kubernetes.items("pods").items() if "nodeName" in it["spec"]
            ],
            lambda placed: placed == BROKERS + CONTROLLERS,
        )
        yield kubernetes


def variables_of(pod: Any, config_maps: dict[str, Any]) -> dict[str, str]:
    (container,) = pod["spec"]["containers"]
    (source,) = container["envFrom"]
    variables: dict[str, str] = dict(config_maps[source["configMapRef"]["name"]]["data"])
    metadata = pod["metadata"]
    fields = {f"metadata.{name}": metadata[name] for name in ("name", "namespace")}
    fields |= {f"metadata.labels['{name}']": it for name, it in metadata["labels"].items()}
    for each in container["env"]:
        if "value" in each:
            value = re.sub(r"\$\((\w+)\)", lambda name: variables[name[1]], each["value"])
        else:
            value = fields[each["valueFrom"]["fieldRef"]["fieldPath"]]
        variables[each["name"]] = value
    return variables


def docker_options(pod: Any, config_maps: dict[str, Any]) -> list[str]:
    spec, (container,) = pod["spec"], pod["spec"]["containers"]
    name = f"{spec['hostname']}.{spec['subdomain']}"
    return [
        *(f"--env={name}={value}" for name, value in variables_of(pod, config_maps).items()),
        f"--hostname={spec['hostname']}",
        f"--network-alias={name}",
        f"--network-alias={name}.{pod['metadata']['namespace']}.svc",
        f"--user={spec['securityContext']['runAsUser']}",
        f"--memory={container['resources']['limits']['memory'].removesuffix('i')}",
        f"--read-only={container['securityContext']['readOnlyRootFilesystem']}",
        "--cap-drop=ALL",
    ]


def passes_probe(pod: Any, running: Running) -> bool:
    (container,) = pod["spec"]["containers"]
    probe = container["readinessProbe"]["httpGet"]
    (port,) = (it["containerPort"] for it in container["ports"] if it["name"] == probe["port"])
    template = "--format={{range .NetworkSettings.Networks}}{{.IPAddress}}{{end}}"
    address = run(["docker", "inspect", template, running.id]).stdout.strip()
    with suppress(ConnectionError):
        return web.request(f"http://{address}:{port}", probe["path"])[0] == 200
    return False


def test_ids_come_from_ordinals_and_racks_from_zones(kubernetes: ControlPlane) -> None:
    pods, config_maps = kubernetes.items("pods"), kubernetes.items("configmaps")
    variables = {name: variables_of(pod, config_maps) for name, pod in pods.items()}
    assert [int(it["KAFKA_NODE_ID"]) for it in variables.values()] == [1, 2, 3, 101, 102, 103]
    zones = {name: ZONES[pod["spec"]["nodeName"]] for name, pod in pods.items()}
    assert [variables[it]["KAFKA_BROKER_RACK"] for it in BROKERS] == [zones[it] for it in BROKERS]
    assert {zones[it] for it in BROKERS} == {zones[it] for it in CONTROLLERS} == {"a", "b", "c"}


def test_the_pods_serve_and_wait_for_each_other_to_stop(
    kubernetes: ControlPlane, tmp_path: Path
) -> None:
    pods, config_maps = kubernetes.items("pods"), kubernetes.items("configmaps")
    with ExitStack() as cleanup:
        image = cleanup.enter_context(images.built(tmp_path, "highwater"))
        network = cleanup.enter_context(images.network("highwater-test-pods"))
        running = {}
        for name, pod in pods.items():
            options = [*docker_options(pod, config_maps), f"--network={network}", image]
            running[name] = cleanup.enter_context(closing(Running(options)))
        wait_for("ready pods", lambda: all(passes_probe(pods[it], running[it]) for it in pods))
        running["broker-1"].exec("highwater", "health", "--wait")
        running["broker-1"].exec("highwater", "produce", "orders", stdin="hello\n")

        for first, second, _ in (BROKERS, CONTROLLERS):
            hook = pods[second]["spec"]["containers"][0]["lifecycle"]["preStop"]["exec"]["command"]
            run(["docker", "stop", running[first].id])
            log = tmp_path / f"{second}.log"
            waiting = Child(["docker", "exec", running[second].id, *hook], stdout=log, stderr=log)
            cleanup.callback(waiting.kill)
            assert_stays("the hook to wait", waiting.exit_code, lambda it: it is None, for_s=3)
            run(["docker", "start", running[first].id])
            assert waiting.wait() == 0, log.read_text()

        reading = ("consume", "orders", "--from-beginning", "--max-messages=1")
        assert running["broker-3"].exec("highwater", *reading).stdout == "hello\n"


def test_only_one_broker_and_one_controller_can_be_evicted(kubernetes: ControlPlane) -> None:
    for pod in BROKERS + CONTROLLERS:
        kubernetes.mark_ready(pod)
    wait_for(
        "both budgets to allow one disruption",
        lambda: [it["status"]["disruptionsAllowed"] for it in kubernetes.items("pdb").values()],
        lambda allowed: allowed == [1, 1],
    )
    for first, second, _ in (BROKERS, CONTROLLERS):
        assert kubernetes.evict(first).returncode == 0
        assert "disruption budget" in kubernetes.evict(second).stderr
