"""Kubernetes' own servers on loopback, with machines that exist only as objects."""

import json
import secrets
import subprocess
from contextlib import ExitStack
from pathlib import Path
from typing import Any

from harness.child import Child, run
from harness.ports import LOOPBACK, free_ports
from harness.waiting import PATIENCE_S, wait_for

PROGRAMS = ("etcd", "kube-apiserver", "kube-controller-manager", "kube-scheduler", "kubectl")

_CONTROLLERS = "statefulset,serviceaccount,disruption,persistentvolume-binder"


class ControlPlane:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._config = directory / "kubeconfig"
        self._cleanup = ExitStack()

    def close(self) -> None:
        self._cleanup.close()

    def start(self) -> None:
        port, *etcd_ports = free_ports(3)
        clients, peers = (f"http://{LOOPBACK}:{it}" for it in etcd_ports)
        key, tokens = self._directory / "accounts.key", self._directory / "tokens.csv"
        token = secrets.token_hex()
        run(["openssl", "genrsa", "-out", key, "2048"])
        tokens.write_text(f"{token},admin,admin,system:masters\n")
        server = {"server": f"https://{LOOPBACK}:{port}", "insecure-skip-tls-verify": True}
        context = {"cluster": "test", "user": "admin", "namespace": "highwater"}
        config = {
            "clusters": [{"name": "test", "cluster": server}],
            "users": [{"name": "admin", "user": {"token": token}}],
            "contexts": [{"name": "test", "context": context}],
            "current-context": "test",
        }
        self._config.write_text(json.dumps(config))

        self._launch(
            "etcd",
            f"--data-dir={self._directory}/etcd",
            f"--listen-client-urls={clients}",
            f"--advertise-client-urls={clients}",
            f"--listen-peer-urls={peers}",
        )
        self._launch(
            "kube-apiserver",
            f"--etcd-servers={clients}",
            f"--bind-address={LOOPBACK}",
            f"--advertise-address={LOOPBACK}",
            f"--secure-port={port}",
            f"--cert-dir={self._directory}",
            f"--token-auth-file={tokens}",
            f"--service-account-key-file={key}",
            f"--service-account-signing-key-file={key}",
            f"--service-account-issuer=https://{LOOPBACK}",
            "--endpoint-reconciler-type=none",
            "--disable-admission-plugins=TaintNodesByCondition",
            "--feature-gates=PodTopologyLabelsAdmission=true",
        )
        wait_for(
            "the API server",
            lambda: self.kubectl("get", "--raw=/readyz", check=False).returncode == 0,
            within_s=3 * PATIENCE_S,
        )
        alone = (f"--kubeconfig={self._config}", "--leader-elect=false", "--secure-port=0")
        self._launch("kube-controller-manager", *alone, f"--controllers={_CONTROLLERS}")
        self._launch("kube-scheduler", *alone)

    def kubectl(
        self, *arguments: str | Path, given: object = None, check: bool = True
    ) -> subprocess.CompletedProcess[str]:
        own = (f"--kubeconfig={self._config}", f"--cache-dir={self._directory}/cache")
        return run(["kubectl", *own, *arguments], stdin=json.dumps(given), check=check)

    def items(self, kind: str) -> dict[str, Any]:
        listed = json.loads(self.kubectl("get", kind, "--output=json").stdout)
        return {item["metadata"]["name"]: item for item in listed["items"]}

    def add_machine(self, name: str, zone: str) -> None:
        """With a volume for a broker and one for a controller."""
        labels = {"kubernetes.io/hostname": name, "topology.kubernetes.io/zone": zone}
        room = {"cpu": "4", "memory": "16Gi", "pods": "10"}
        self._create("Node", {"name": name, "labels": labels}, status={"allocatable": room})
        for index in range(2):
            volume = {
                "capacity": {"storage": "1Ti"},
                "accessModes": ["ReadWriteOnce"],
                "hostPath": {"path": "/unused"},
            }
            self._create("PersistentVolume", {"name": f"{name}-{index}"}, spec=volume)

    def mark_ready(self, pod: str) -> None:
        status = {"phase": "Running", "conditions": [{"type": "Ready", "status": "True"}]}
        patch = json.dumps({"status": status})
        self.kubectl("patch", "pod", pod, "--subresource=status", "--patch", patch)

    def evict(self, pod: str) -> subprocess.CompletedProcess[str]:
        eviction = {"apiVersion": "policy/v1", "kind": "Eviction", "metadata": {"name": pod}}
        path = f"/api/v1/namespaces/highwater/pods/{pod}/eviction"
        return self.kubectl("create", f"--raw={path}", "-f", "-", given=eviction, check=False)

    def _create(self, kind: str, metadata: object, **rest: object) -> None:
        given = {"apiVersion": "v1", "kind": kind, "metadata": metadata, **rest}
        self.kubectl("create", "-f", "-", given=given)

    def _launch(self, program: str, *options: str) -> None:
        log = self._directory / f"{program}.log"
        self._cleanup.callback(Child([program, *options], stdout=log, stderr=log).kill)
