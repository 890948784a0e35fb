"""Puts each lib.server.Server on the Kubernetes store, for DAMPER_TEST_STORE=kubernetes."""

import functools

from lib.chart import Site
from lib.cluster import control_plane


@functools.cache
def config(server):
    return Site(control_plane()).config(demand_interval="0s")
