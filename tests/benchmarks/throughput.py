"""Pods a second through the real scheduler, with and without peaks.

python -m tests.benchmarks.throughput [NODES...]

A shared machine's speed can halve from one second to the next. So each contender has a control
plane of its own, and they take short turns while the others' processes are suspended.
"""

import sys
import tempfile
import time
from contextlib import ExitStack, contextmanager
from statistics import median

import numpy as np

from tests.benchmarks import rig
from tests.stack import objects
from tests.stack.cluster import Cluster
from tests.stack.scheduler import STOCK_CONFIG, Scheduler
from tests.stack.service import scheduler_for
from tests.stack.waiting import eventually

TARGETS = {500: 0.75, 5000: 1.0}
PODS = 2000
WARM_UP_PODS = 100
ROUNDS = 3
TURN_SECONDS = 0.4
ADAPTIVE = 0
_IN_A_POOL = {"key": rig.POOL_LABEL, "operator": "In", "values": [rig.POOLS[1].pool]}
PREFERENCE = {
    "nodeAffinity": {
        "preferredDuringSchedulingIgnoredDuringExecution": [
            {"weight": 1, "preference": {"matchExpressions": [_IN_A_POOL]}}
        ]
    }
}


class Stock:
    scheduler_name = "default-scheduler"

    def __init__(self, stack, nodes, percent):
        self.percent = percent
        self.cluster = stack.enter_context(Cluster())
        self.processes = [self.cluster.etcd, self.cluster.api_server]
        rig.add_fleet(self.cluster, nodes)

    def scheduler(self):
        kubeconfig = self.cluster.kubeconfig
        return Scheduler(
            STOCK_CONFIG, kubeconfig, qps=rig.QPS, percentageOfNodesToScore=self.percent
        )

    @contextmanager
    def suspended_in_a_burst(self, spec):
        """The pods wait before the scheduler starts, so that creating them is not timed."""
        self.cluster.add_pods(
            objects.pod(f"pod-{n}", "500m", "1Gi", scheduler=self.scheduler_name, **spec)
            for n in range(PODS)
        )
        self.bindings = rig.Bindings(self.cluster)
        with self.scheduler() as scheduler:
            self.running = [scheduler, *reversed(self.processes)]
            eventually(lambda: len(self.bindings.times) >= WARM_UP_PODS)
            self.pause()
            self.seconds, self.bound_before = 0, len(self.bindings.times)
            yield
            self.resume()
        self.bindings.close()
        rig.delete_pods(self.cluster)

    def take_turn(self):
        started_at = time.monotonic()
        self.resume()
        time.sleep(TURN_SECONDS)
        self.pause()
        self.seconds += time.monotonic() - started_at

    def pause(self):
        for process in self.running:
            process.pause()

    def resume(self):
        for process in self.running:
            process.resume()

    @property
    def nearly_done(self):
        return len(self.bindings.times) > 0.85 * PODS

    @property
    def rate(self):
        return (len(self.bindings.times) - self.bound_before) / self.seconds


class Peaks(Stock):
    scheduler_name = "peaks"

    def __init__(self, stack, nodes, percent):
        super().__init__(stack, nodes, percent)
        folder = stack.enter_context(tempfile.TemporaryDirectory())
        self.service = stack.enter_context(rig.service_with_models(self.cluster, folder))
        self.processes.append(self.service)
        rig.await_annotations(self.cluster, self.service)

    def scheduler(self):
        flag = f"--percentage-of-nodes-to-score={self.percent}"
        return scheduler_for(self.service, flag, qps=rig.QPS)


def race(contenders, **spec):
    """Each one's pods a second, until the fastest is about to run out of pods."""
    with ExitStack() as bursts:
        for contender in contenders:
            bursts.enter_context(contender.suspended_in_a_burst(spec))
        while not any(contender.nearly_done for contender in contenders):
            for contender in contenders:
                contender.take_turn()
        return [contender.rate for contender in contenders]


def show_rounds(name, figures, digits, target=""):
    each = " ".join(f"{figure:.{digits}f}" for figure in figures)
    rig.show(name, f"{median(figures):.{digits}f}", f"({each})  {target}")


def compare(nodes):
    with ExitStack() as stack:
        contenders = {
            f"{kind.__name__.lower()} {scoring}": kind(stack, nodes, percent)
            for scoring, percent in (("on all nodes", 100), ("sampling", ADAPTIVE))
            for kind in (Stock, Peaks)
        }
        rounds = np.array([race(contenders.values()) for _ in range(ROUNDS)])
        stock_wishing, peaks_wishing = race([*contenders.values()][:2], affinity=PREFERENCE)
    for name, rates in zip(contenders, rounds.T, strict=True):
        show_rounds(f"{nodes} nodes, {name}: pods/s", rates, 0)
    stock, peaks, stock_sampling, peaks_sampling = rounds.T
    target = f"at least {TARGETS[nodes]}" if nodes in TARGETS else ""
    show_rounds("  ratio, both on all nodes", peaks / stock, 2, target)
    show_rounds("  ratio, peaks on all nodes and stock sampling", peaks / stock_sampling, 2)
    show_rounds("  ratio, both sampling", peaks_sampling / stock_sampling, 2)
    show_rounds("  ratio, all nodes and a preferred affinity", [peaks_wishing / stock_wishing], 2)


if __name__ == "__main__":
    for nodes in map(int, sys.argv[1:] or TARGETS):
        compare(nodes)
