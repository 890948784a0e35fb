"""Damper on a test cluster, with the Helm chart's CRD and exactly the chart's rights.

site = Site(control_plane())
with site.server("capacity = { cpu = 8 }") as server:
    site.declare("a", executors=2)
"""

import base64
import copy
import functools
import json
import secrets
import ssl
import subprocess
from itertools import product

from lib.cluster import runnable
from lib.server import FEATURES, Server
from lib.tap import CACHE, ROOT, need, wait_for

CHART = ROOT / "conf/helm/damper"
HELM = CACHE / "helm/bin/helm"
API = "/apis/damper.dev/v1alpha1"

_ADMISSION = "/apis/admissionregistration.k8s.io/v1"
_CRDS = "/apis/apiextensions.k8s.io/v1/customresourcedefinitions"
_RBAC = "/apis/rbac.authorization.k8s.io/v1"
_GATED_MODES = {"gated": "enforce", "observe": "observe"}


def helm(cluster, *arguments, values=None):
    """`values` are a dict, or YAML text."""
    need(HELM.exists(), "install micromamba, then run tools/setup/helm")
    command = [HELM, *map(str, arguments), f"--kubeconfig={cluster.kubeconfig}"]
    command += [] if values is None else ["--values", "-"]
    text = values if isinstance(values, str) else json.dumps(values)
    done = subprocess.run(command, input=text, capture_output=True, text=True)
    assert done.returncode == 0, f"helm {arguments}: {done.stdout}{done.stderr}"
    return done.stdout


def install(cluster, own, values):
    """Without the check, which needs a node to run on."""
    options = ["--namespace", own, "--no-hooks"]
    return helm(cluster, "upgrade", "--install", "damper", CHART, *options, values=values)


def trust(cluster, own):
    authority = cluster.get(f"/api/v1/namespaces/{own}/secrets/damper-tls")["data"]["ca.crt"]
    return ssl.create_default_context(cadata=base64.b64decode(authority).decode())


@functools.cache
def install_crd(cluster):
    """Files that share the cluster may do this at the same time."""
    cluster.kubectl("apply", "--server-side", "-f", CHART / "crds")

    def is_established():
        definition = cluster.get(f"{_CRDS}/executorscalings.damper.dev")
        conditions = definition["status"]["conditions"] or []
        return any(c["type"] == "Established" and c["status"] == "True" for c in conditions)

    wait_for("the CRD", is_established)


@functools.cache
def _rbac(cluster, rights):
    """As JSON text, for the namespaces own-namespace and work-namespace."""
    optional = set(rights) - {"executors", *_GATED_MODES}
    values = {"namespaces": ["work-namespace"], "rbac": dict.fromkeys(optional, True)}
    for right in _GATED_MODES.keys() & rights:
        mode = _GATED_MODES[right]
        values["gated"] = {"enabled": True, "mode": mode, "namespaces": ["work-namespace"]}
        if "executors" not in rights:
            values["namespaces"] = []
    options = ["--namespace", "own-namespace", "--show-only", "templates/rbac.yaml"]
    manifests = helm(cluster, "template", "damper", CHART, *options, values=values)
    return json.dumps(cluster.read_manifests("-", manifests))


def _create(cluster, item):
    api = "/api/v1" if item["kind"] == "ServiceAccount" else _RBAC
    namespace = item["metadata"].get("namespace")
    place = f"/namespaces/{namespace}" if namespace else ""
    cluster.create(f"{api}{place}/{item['kind'].lower()}s", item)


def await_rights(cluster, token, own, namespace):
    """The API server learns of new bindings a moment after it has stored them."""
    for place, resource in [(own, "secrets"), (namespace, "pods")]:
        path = f"/api/v1/namespaces/{place}/{resource}"
        wait_for(
            "the rights", lambda path=path: cluster.request("GET", path, token=token)[0] == 200
        )


def rights_of(role):
    """What a Role or ClusterRole allows, as a set of (group, resource, verb)."""
    return {
        (group, resource, verb)
        for rule in role["rules"]
        for group, resource, verb in product(rule["apiGroups"], rule["resources"], rule["verbs"])
    }


def condition(item, kind):
    conditions = item.get("status", {}).get("conditions", [])
    return next((found for found in conditions if found["type"] == kind), {})


class Site:
    """One installation: Damper's namespace `own`, and `namespace` for the apps of tenant "team".

    `rights` are the chart's optional ones, such as "kueue". "gated" and "observe" give those of
    gated mode alone, unless "executors" is there too, and label the namespaces if `governed`.
    `names` are those of the two namespaces, where they must be given ones.
    """

    def __init__(self, cluster, *rights, names=None, governed=True):
        install_crd(cluster)
        self.cluster = cluster
        self._governs = governed and bool(_GATED_MODES.keys() & rights)
        if names:
            self.own, namespace = map(cluster.create_namespace, names)
        else:
            self.own, namespace = map(cluster.namespace, ("damper", "team"))
        self.namespaces = []
        self._enter(namespace)
        self._manifests = _rbac(cluster, rights).replace("own-namespace", self.own)
        for item in json.loads(self._manifests.replace("work-namespace", self.namespace)):
            _create(cluster, item)
        token = cluster.account_token(self.own, "damper")
        await_rights(cluster, token, self.own, self.namespace)
        self.user = {"token": token}
        self.kubeconfig = cluster.write_kubeconfig(cluster.dir / f"{self.own}.config", self.user)
        self.admin_token = secrets.token_hex(16)

    def config(self, store="kubernetes", **options):
        """`options` are more keys of the `kubernetes` table."""
        options = {"kubeconfig": self.kubeconfig, "namespace": self.own} | options
        keys = "".join(f"{k} = {json.dumps(v, default=str)}, " for k, v in options.items())
        namespaces = ", ".join(map(json.dumps, self.namespaces))
        return f'store = "{store}", kubernetes = {{ {keys}namespaces = {{ {namespaces} }} }},'

    def tenants(self, more=""):
        return f"""tenants = {{ team = {{
            namespaces = {{ "{self.namespace}" }},
            service_accounts = {{ "{self.namespace}/spark" }},
            queues = {{ "*" }}, allocators = {{ "direct", "external" }}, host_access = true }},
            {more} }},"""

    def server(self, config="", files=None, tenants=None, tls=None, allocators=None, **options):
        """Not started yet. All of a site's servers take `admin_token`."""
        allocators = allocators or "direct = {}, external = {}"
        usual = f"allocators = {{ {allocators} }}, admin_token_file = 'admin.shared',"
        text = self.config(**options) + usual + (tenants or self.tenants()) + config
        server = Server(text, {"admin.shared": self.admin_token} | (files or {}), tls=tls)
        server.token_file = server.folder / "admin.shared"
        return server

    def add_namespace(self):
        """This installation with another `namespace`, which its servers then work in too."""
        other = copy.copy(self)
        other._enter(self.cluster.namespace("other"))
        for item in json.loads(self._manifests.replace("work-namespace", other.namespace)):
            if item["metadata"].get("namespace") == other.namespace:
                _create(self.cluster, item)
        await_rights(self.cluster, self.user["token"], self.own, other.namespace)
        return other

    def _enter(self, namespace):
        self.namespace = namespace
        self.namespaces.append(namespace)
        self.objects = f"{API}/namespaces/{namespace}/executorscalings"
        if self._governs:
            self.govern()

    def govern(self, governed=True):
        labels = {"damper.dev/governed": "true" if governed else None}
        self.cluster.patch(f"/api/v1/namespaces/{self.namespace}", {"metadata": {"labels": labels}})

    def refuse_updates(self):
        """Adds an admission policy that refuses updates of the namespace's ExecutorScalings. It
        takes effect a moment later. Returns the path of its binding."""
        rule = {"apiGroups": ["damper.dev"], "apiVersions": ["*"], "operations": ["UPDATE"]}
        rule["resources"] = ["executorscalings", "executorscalings/status"]
        selector = {"matchLabels": {"kubernetes.io/metadata.name": self.namespace}}
        policy = {
            "matchConstraints": {"resourceRules": [rule], "namespaceSelector": selector},
            "validations": [{"expression": "false"}],
        }
        binding = {"policyName": self.namespace, "validationActions": ["Deny"]}
        named = {"metadata": {"name": self.namespace}}
        bindings = f"{_ADMISSION}/validatingadmissionpolicybindings"
        self.cluster.create(f"{_ADMISSION}/validatingadmissionpolicies", named | {"spec": policy})
        self.cluster.create(bindings, named | {"spec": binding})
        return f"{bindings}/{self.namespace}"

    def declare(self, name, executors, cpu="1", **spec):
        """Makes an ExecutorScaling as a user would."""
        profiles = {"0": {"executors": executors, "template": runnable(cpu=cpu)}}
        spec = {"features": FEATURES, "profiles": profiles} | spec
        head = {"apiVersion": "damper.dev/v1alpha1", "kind": "ExecutorScaling"}
        return self.cluster.create(self.objects, head | {"metadata": {"name": name}, "spec": spec})

    def register(self, client, app, template=None, **fields):
        """Registers an app of the direct allocator as a driver would."""
        profiles = {"0": {"template": template or runnable(cpu="1")}}
        usual = {"allocator": "direct", "namespace": self.namespace, "profiles": profiles}
        return client.register(app, **usual | fields)

    def get(self, name):
        return self.cluster.get(f"{self.objects}/{name}")

    def edit(self, name, **spec):
        return self.cluster.patch(f"{self.objects}/{name}", {"spec": spec})

    def await_status(self, name, **wanted):
        """Returns the object once its status has these values and speaks of its latest spec."""
        seen = {}

        def matches():
            item = self.get(name)
            if not item:
                return None
            seen.clear()
            seen.update(item["status"])
            current = seen.get("observedGeneration") == item["metadata"]["generation"]
            return current and all(seen.get(key) == wanted[key] for key in wanted) and item

        try:
            return wait_for(f"{name} to have {wanted}", matches)
        except AssertionError as error:
            raise AssertionError(f"{error}; last seen: {seen}") from None

    def pods(self, app=None):
        return self.cluster.pods(self.namespace, "damper.dev/app" + (f"={app}" if app else ""))

    def await_pods(self, count, app=None):
        wait_for(f"{count} pods", lambda: len(self.pods(app)) == count, interval=0.1)
        return self.pods(app)

    def await_event(self, name, reason):
        fields = f"involvedObject.name={name},reason={reason}"
        path = f"/api/v1/namespaces/{self.namespace}/events?fieldSelector={fields}"
        return wait_for(f"the Event {reason}", lambda: self.cluster.get(path)["items"])[0]

    def stored(self, plural, kind):
        """Damper's own ConfigMaps or Secrets of one kind."""
        path = f"/api/v1/namespaces/{self.own}/{plural}?labelSelector=damper.dev/stored={kind}"
        return self.cluster.get(path)["items"]
