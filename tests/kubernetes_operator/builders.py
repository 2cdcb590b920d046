"""Pools and their surroundings, with only what a test cares about spelt out."""

from pathlib import Path

import yaml

from queuety.db.server_status import Connections
from queuety.models import Catalog, Handler
from queuety.scaling.rule import Backlog, Lane, Load, Running
from queuety.scaling.sql.workers import Identity, Worker
from queuety_operator.planning.manifests import template_key
from queuety_operator.planning.objects import Deployment, Pod
from queuety_operator.planning.observation import Observation, Reading, Secrets
from queuety_operator.planning.plan import Plan, plan
from queuety_operator.planning.spec import Pool

CRD = yaml.safe_load((Path(__file__).parents[2] / "crds/queuetypools.yaml").read_text())
SCHEMA = CRD["spec"]["versions"][0]["schema"]["openAPIV3Schema"]["properties"]
CATALOG = Catalog({"job": Handler("job")}, longest_time_limit=300)


def with_defaults(value, schema):
    """As the API server fills them in."""
    if "properties" not in schema:
        return value
    fields = schema["properties"]
    defaults = {name: field["default"] for name, field in fields.items() if "default" in field}
    return {name: with_defaults(item, fields[name]) for name, item in (defaults | value).items()}


def pool(name="shop", **spec):
    base = {"database": {"url": "mysql://shop@mysql/shop"}, "minReplicas": 0}
    if "targetRef" not in spec:
        base["image"] = "shop:1"
    metadata = {"namespace": "store", "name": name, "uid": "uid", "generation": 1, "creationTimestamp": ""}
    return Pool.parse({"metadata": metadata, "spec": with_defaults(base | spec, SCHEMA["spec"])})


def worker(pod, *, busy=0, children=4, retiring=False, retired=False, **load):
    identity = Identity(f"worker of {pod}", ("default",), "store/shop", pod)
    return Worker(identity, Load(children, busy, **{"busy_slots": busy} | load), retiring or retired, retired)


def slotted(pod, jobs, *, short_of=None, concurrency=100, **marks):
    """A pod of one worker that has many slots."""
    held = {f"short_of_{short_of}": 1, "held_slots": concurrency - jobs} if short_of else {}
    load = {"children": 1, "busy": min(jobs, 1), "concurrency": concurrency, "busy_slots": jobs}
    return worker(pod, **load, **held, **marks)


def reading(*workers, ready=0, handler="job", catalog=CATALOG, published=True, **backlog):
    lanes = (Lane("default", handler, ready),) if ready else ()
    running = tuple(
        Running("default", "job", None, w.identity.name, w.load.busy_slots, w.load.busy_slots)
        for w in workers
        if w.load.busy
    )
    return Reading(Backlog(("default",), lanes, running, **backlog), workers, catalog, published)


def deployment(replicas, **fields):
    counts = dict.fromkeys(("replicas", "pods", "ready", "updated"), replicas)
    return Deployment(
        "shop", "1", 1, None, **counts | {"credentials": None, "observed": True, "failure": None} | fields
    )


def current(spec, replicas, **fields):
    """A Deployment that has the pool's template and login."""
    return deployment(replicas, **{"template": template_key(spec), "credentials": "digest"} | fields)


def pod(spec, name, **fields):
    return Pod(name, template=template_key(spec), credentials="digest", **fields)


def observation(spec, found, replicas, *, pods=None, deployment=None):
    """With all that a plan may ask for."""
    return Observation(
        *(spec, 0, found, current(spec, replicas, **deployment or {}), Secrets("digest", {"db": "1"})),
        pods=tuple(pod(spec, name) for name in "abcdefghij"[:replicas]) if pods is None else tuple(pods),
        connections=Connections(0, 1000),
    )


def turn(seen, last=None):
    return plan(seen, last or Plan())
