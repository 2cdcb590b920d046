import json

import pytest

from e2e.harness.relay import ApiRelay
from e2e.harness.release import Release
from support.waiting import throughout


def route_through(relay, operator):
    host, port = relay.server_address
    name = "kubernetes.default.svc"  # which the API server's certificate bears
    env = {"KUBERNETES_SERVICE_HOST": name, "KUBERNETES_SERVICE_PORT": str(port)}
    pod = {
        "hostAliases": [{"ip": host, "hostnames": [name]}],
        "containers": [{"name": "operator", "env": [{"name": k, "value": v} for k, v in env.items()]}],
    }
    operator.namespace.kubectl(
        "patch", "deploy/queuety", "-p", json.dumps({"spec": {"template": {"spec": pod}}})
    )
    operator.wait()


@pytest.mark.long
def test_scaling_resumes_without_a_restart_after_two_silent_minutes(own_site):
    operator = Release.for_own_namespace(own_site.namespace).install()
    with ApiRelay() as relay:
        route_through(relay, operator)
        old, new = own_site.pool("old").create().settle(0), own_site.pool("new")
        incarnation = operator.incarnation()

        relay.go_silent()
        old.dispatch("work", 1)
        new.create(minReplicas=1)
        for _ in range(12):
            throughout(10, lambda: old.replicas() == 0 and new.replicas() is None)
            assert operator.incarnation() == incarnation
        relay.resume()

        old.drained()
        new.settle(1)  # only a watch can have found this one
        assert operator.incarnation() == incarnation
