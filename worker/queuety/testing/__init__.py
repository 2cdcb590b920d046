"""For the tests of an app: capture its dispatches, run one job, or work a real queue off."""

from queuety.testing.captures import Captured, Dispatched, capture
from queuety.testing.checkpoints import Checkpoints
from queuety.testing.rehearsal import Ran, arun, run
from queuety.testing.sandboxes import Sandbox, sandbox

__all__ = ["Captured", "Checkpoints", "Dispatched", "Ran", "Sandbox", "arun", "capture", "run", "sandbox"]
