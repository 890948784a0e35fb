"""Kubeconfigs for the tests."""

import json


def kubeconfig_text(url, user, ca_file=None):
    """It has one context, "test". `user` is the user's entry, such as {"token": ...}."""
    cluster = {"server": url} | ({"certificate-authority": str(ca_file)} if ca_file else {})
    config = {
        "apiVersion": "v1",
        "kind": "Config",
        "current-context": "test",
        "contexts": [{"name": "test", "context": {"cluster": "test", "user": "test"}}],
        "clusters": [{"name": "test", "cluster": cluster}],
        "users": [{"name": "test", "user": user}],
    }
    return json.dumps(config)
