"""A Ray cluster of one machine that talks to nothing else. It prints its address, and ends when its input closes."""

import sys

import ray
from ray._private.node import Node

# Even with no dashboard and no usage statistics, the API server asks cloud metadata addresses where it is running.
# The two monitors only cost time.
for name in ("start_api_server", "start_monitor", "start_log_monitor"):
    assert hasattr(Node, name)
    setattr(Node, name, lambda *_, **__: None)

context = ray.init(
    "local",
    num_cpus=2,
    num_gpus=0,
    include_dashboard=False,
    object_store_memory=80_000_000,
    log_to_driver=False,
    _node_ip_address="127.0.0.1",
    _temp_dir=sys.argv[1],
    _system_config={"prestart_worker_first_driver": False, "enable_worker_prestart": False},
)
print(context.address_info["gcs_address"], flush=True)
sys.stdin.read()
ray.shutdown()
