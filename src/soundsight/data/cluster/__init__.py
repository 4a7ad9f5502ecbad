"""Work on the machines of a Ray cluster. Ray is imported only once an address is given."""

from soundsight.data.cluster.connection import connect
from soundsight.data.cluster.dispatch import Cluster
from soundsight.data.cluster.worker import Task, entries_of

__all__ = ["Cluster", "Task", "connect", "entries_of"]
