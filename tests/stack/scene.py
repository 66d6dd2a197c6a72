"""A cluster with a service and a scheduler that several tests share."""

import itertools
from collections import Counter

from tests.stack import objects
from tests.stack.repeating import Repeating
from tests.stack.waiting import eventually

_serials = itertools.count()


class Scene:
    def __init__(self, cluster, service, scheduler_name="peaks"):
        self.cluster, self.service, self.scheduler_name = cluster, service, scheduler_name

    def clear(self):
        self.cluster.reset()
        eventually(lambda: self.service.get("/api/v1/nodes").json() == {})
        return self

    def add_nodes(self, *nodes):
        """Return once both the service and the scheduler know of them."""
        self.cluster.add_nodes(nodes)
        names = {node["metadata"]["name"] for node in self.cluster.items("/api/v1/nodes")}
        eventually(lambda: self.service.get("/api/v1/nodes").json().keys() == names)
        eventually(lambda: f"0/{len(names)} nodes" in self._refusal_of_a_probe())

    def place(self, count=1, prefix="pod", *args, **kwargs):
        """Create that many of `objects.pod(...)` at once, and count them by node once bound."""
        names = [f"{prefix}-{number}" for number in range(count)]
        kwargs.setdefault("scheduler", self.scheduler_name)
        self.cluster.add_pods([objects.pod(name, *args, **kwargs) for name in names])

        def bound():
            nodes = list(map(self.cluster.placements().get, names))
            return all(nodes) and Counter(nodes)

        return eventually(bound)

    def explain(self, name):
        return self.service.get(f"/api/v1/explain/default/{name}").json()

    def preview(self, *args, **kwargs):
        """The candidates for `objects.pod("preview", ...)`, by node, best first."""
        pod = objects.pod("preview", *args, **kwargs)
        reply = self.service.session.post(
            f"{self.service.url}/api/v1/explain", json=pod, timeout=30
        )
        return {each["node"]: each for each in reply.json()["candidates"]}

    def _refusal_of_a_probe(self):
        """The scheduler tells a pod that fits nowhere how many nodes it has tried."""
        name = f"probe-{next(_serials)}"
        self.cluster.add_pod(name, scheduler=self.scheduler_name, nodeSelector={"no": "where"})
        conditions = eventually(lambda: self.cluster.pod(name)["status"].get("conditions"))
        self.cluster.delete_pod(name)
        return conditions[0]["message"]


class Arrivals(Repeating):
    """Small pods that keep arriving, whatever happens to the servers."""

    def __init__(self, cluster, scheduler_name="peaks"):
        self._cluster, self._scheduler_name = cluster, scheduler_name
        self._names = []
        super().__init__(self._add_one, 0.3)

    def next_nodes(self, count=2):
        """Wait until every pod so far and the next few are bound, and return where those went."""
        first = len(self._names) + 1  # One may be on its way.
        eventually(lambda: len(self._names) >= first + count)
        names = self._names[: first + count]
        eventually(lambda: all(map(self._cluster.placements().get, names)), 120)
        return set(map(self._cluster.placements().get, names[first:]))

    def _add_one(self):
        name = f"arrival-{next(_serials)}"
        self._cluster.add_pod(name, "1m", "1Mi", scheduler=self._scheduler_name)
        self._names.append(name)
