"""Puts each lib.server.Server on the Kubernetes store, for DAMPER_TEST_STORE=kubernetes."""

import functools
import os

from lib.chart import Site
from lib.cluster import Cluster, control_plane

FOLDER_VARIABLE = "DAMPER_TEST_CLUSTER"  # names a cluster that runs already


@functools.cache
def _cluster():
    folder = os.environ.get(FOLDER_VARIABLE)
    return Cluster(folder) if folder else control_plane()


@functools.cache
def config(server):
    return Site(_cluster()).config(demand_interval="0s")
