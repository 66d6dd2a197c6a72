"""A stand-in for every node's kubelet. It runs no containers."""

from collections import Counter
from contextlib import suppress

from tests.stack.client import Refused
from tests.stack.cluster import pod_path
from tests.stack.exporter import IDLE_UTILISATION
from tests.stack.repeating import Repeating

POLL_SECONDS = 0.2


class Kubelet(Repeating):
    """Marks bound pods Running and finishes deletions.

    Given an exporter, it also sets the load there: each pod uses `usage` times its CPU request.
    """

    def __init__(self, cluster, exporter=None, usage=1.0):
        self._cluster, self._exporter, self._usage = cluster, exporter, usage
        super().__init__(self._sync, POLL_SECONDS)

    def _sync(self):
        pods = self._cluster.items("/api/v1/pods", fieldSelector="spec.nodeName!=")
        for pod in pods:
            with suppress(Refused):
                self._advance(pod)
        if self._exporter:
            self._set_load([pod for pod in pods if pod["status"]["phase"] == "Running"])

    def _advance(self, pod):
        meta = pod["metadata"]
        path = pod_path(meta["name"], meta["namespace"])
        # The test may have changed or replaced the pod since it was listed.
        unchanged = {"resourceVersion": meta["resourceVersion"]}
        if "deletionTimestamp" in meta:
            options = {"gracePeriodSeconds": 0, "preconditions": unchanged}
            self._cluster.request("DELETE", path, options)
        elif pod["status"]["phase"] == "Pending":
            running = {"metadata": unchanged, "status": {"phase": "Running"}}
            self._cluster.patch(f"{path}/status", running)

    def _set_load(self, pods):
        by_pod, by_node = {}, Counter()
        for pod in pods:
            cores = self._usage * sum(map(_requested_cores, pod["spec"]["containers"]))
            by_pod[pod["metadata"]["namespace"], pod["metadata"]["name"]] = cores
            by_node[pod["spec"]["nodeName"]] += cores
        self._exporter.pod_cores = by_pod
        for name, node in self._exporter.nodes.items():
            node.utilisation = min(1.0, IDLE_UTILISATION + by_node[name] / node.truth.cpus)


def _requested_cores(container):
    quantity = container["resources"].get("requests", {}).get("cpu", "0")
    return float(quantity.replace("m", "e-3"))
