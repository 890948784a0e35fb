"""Damper at work in a namespace of its own on a real cluster, through lib.kube_proxy, with just the
rights that docs/kubernetes.md lists, or just the chart's."""

import functools

from lib import chart
from lib.cluster import runnable
from lib.kube_proxy import Proxy, is_watch
from lib.pages import example
from lib.server import Server
from lib.tap import wait_for

ROLE = "damper-executors"
QUICK = 'launch_backoff = "100ms", max_launch_backoff = "400ms"'


@functools.cache
def _apply_role(cluster):
    role = example("kubernetes.md", "yaml", "damper-executors")
    cluster.kubectl("apply", "--server-side", "-f", "-", input=role)


def grant(cluster, namespace, subject):
    """Gives the subject Damper's role: in one namespace, or with None in all."""
    _apply_role(cluster)
    place = f"namespaces/{namespace}/rolebindings" if namespace else "clusterrolebindings"
    binding = {
        "metadata": {"generateName": "damper-"},
        "roleRef": {"kind": "ClusterRole", "name": ROLE},
        "subjects": [subject],
    }
    cluster.create(f"/apis/rbac.authorization.k8s.io/v1/{place}", binding)


def unschedulable(**sizes):
    """A pod that stays pending on any cluster."""
    pod = runnable(**sizes)
    pod["spec"] |= {"hostNetwork": False, "nodeSelector": {"no": "such-node"}}
    return pod


def idle_pod():
    """A pod that costs neither the scheduler nor the node anything."""
    pod = unschedulable()
    pod["spec"]["schedulingGates"] = [{"name": "test/spare-the-scheduler"}]
    return pod


def padded(size):
    """A pod of one core that is larger by so many bytes."""
    return runnable(cpu="1") | {"metadata": {"annotations": {"padding": "x" * size}}}


def with_sidecar(pod):
    """The pod with a second container, which asks for nothing."""
    pod["spec"]["containers"].append({"name": "sidecar", "image": "none"})
    return pod


def set_default_cpu(cluster, namespace, cpu):
    """Has a LimitRange give so much to each container that asks for none."""
    path = f"/api/v1/namespaces/{namespace}"
    limits = {"limits": [{"type": "Container", "defaultRequest": {"cpu": cpu}}]}
    cluster.request("DELETE", f"{path}/limitranges/default")
    cluster.create(f"{path}/limitranges", {"metadata": {"name": "default"}, "spec": limits})

    def is_in_force():
        probe = with_sidecar(unschedulable()) | {"metadata": {"name": "probe"}}
        made = cluster.create(f"{path}/pods?dryRun=All", probe)
        return made["spec"]["containers"][1]["resources"] == {"requests": {"cpu": cpu}}

    wait_for("the LimitRange", is_in_force)


class Site(Server):
    """`config`, `kubernetes` and `options` are the insides of those tables of the config."""

    def __init__(self, cluster, config="", kubernetes="", allocator="direct", options="", **rest):
        self.cluster, self.allocator = cluster, allocator
        self.namespace = self.make_namespace()
        self.namespaces = [self.namespace]
        self.pods_path = f"/api/v1/namespaces/{self.namespace}/pods"
        self.proxy = Proxy(cluster)
        self._options, self._kubernetes = options, kubernetes
        super().__init__(config, **rest)
        self.use(self.make_user())

    def make_namespace(self):
        return self.cluster.namespace()

    def make_user(self):
        return {"token": self.new_token("damper")}

    def __exit__(self, *failure):
        try:
            super().__exit__(*failure)
        finally:
            self.proxy.close()
            for kind in ("deployments", "statefulsets"):
                self.cluster.delete(f"/apis/apps/v1/namespaces/{self.namespace}/{kind}")
            self.cluster.delete(self.pods_path, {"gracePeriodSeconds": 0})

    def config_text(self, config):
        namespaces = ", ".join(f'"{name}"' for name in self.namespaces)
        fixed = f"""{QUICK}, allocators = {{ {self.allocator} = {{ {self._options} }} }},
            kubernetes = {{ kubeconfig = "kubeconfig", namespaces = {{ {namespaces} }},
                            {self._kubernetes} }},"""
        return super().config_text(fixed + config)

    def new_token(self, account):
        """Of a new account with Damper's role."""
        subject = {"kind": "ServiceAccount", "name": account, "namespace": self.namespace}
        grant(self.cluster, self.namespace, subject)
        return self.cluster.account_token(self.namespace, account)

    def use(self, user, url=None):
        self.cluster.write_kubeconfig(self.folder / "kubeconfig", user, url or self.proxy.url)

    def registration(self, template, **fields):
        profiles = {"0": {"template": template}}
        usual = {"allocator": self.allocator, "namespace": self.namespace, "profiles": profiles}
        return usual | fields

    def launch(self, app, count, template=None, **fields):
        self.register(app, **self.registration(template or unschedulable(), **fields))
        return self.demand(app, count)

    def pods(self, app):
        """The app's pods that have an executor's id, by that id."""
        pods = self.cluster.pods(self.namespace, f"damper.dev/app={app},damper.dev/executor")
        by_id = {pod["metadata"]["labels"]["damper.dev/executor"]: pod for pod in pods}
        assert len(by_id) == len(pods), "two pods have one id"
        return by_id

    def wait_pods(self, app, ids):
        """Returns the pods once they are just these, or with a number just so many."""

        def found():
            pods = self.pods(app)
            matches = len(pods) == ids if isinstance(ids, int) else set(pods) == set(map(str, ids))
            return matches and [pods]

        return wait_for(f"{app} to have pods {ids}", found)[0]

    def check_launch(self, app="a"):
        """A new app gets a pod."""
        self.launch(app, 1)
        self.wait_pods(app, 1)

    def open_watch(self):
        """The newest watch of the executors' pods, once it is streaming."""

        def found():
            watches = self.proxy.seen(is_watch)
            return watches and watches[-1].status == 200 and watches[-1]

        return wait_for("a watch", found)

    def executor(self, app, id):
        return next(item for item in self.executors(app) if item["id"] == str(id))

    def wait_executor(self, app, id, **wanted):
        """A text need only be part of the value."""

        def matches(value, want):
            return want in (value or "") if isinstance(want, str) else value == want

        def found():
            item = self.executor(app, id)
            return all(matches(item[key], want) for key, want in wanted.items()) and item

        try:
            return wait_for(f"executor {id} of {app} to have {wanted}", found)
        except AssertionError as error:
            raise AssertionError(f"{error}; last seen: {self.executor(app, id)}") from None

    def wait_error(self, app, part):
        def found():
            error = self.app(app)["profiles"]["0"]["last_error"] or ""
            return part in error and error

        return wait_for(f"{part!r} in the last error of {app}", found)

    def create_pod(self, name, pod, labels=None):
        pod["metadata"] = {"name": name, "labels": labels or {}}
        return self.cluster.create(self.pods_path, pod)


class ChartSite(Site):
    """With the chart's rights, in `namespace` and in a second one, `other`."""

    def __init__(self, cluster, config="", kubernetes="", store="sqlite", **rest):
        self._chart = chart.Site(cluster, "controllers", "resize")
        self._config = f'store = "{store}", {config}'
        kubernetes = f'namespace = "{self._chart.own}", {kubernetes}'
        super().__init__(cluster, self._config, kubernetes, **rest)
        (self._binding,) = cluster.get(self._bindings(self.namespace))["items"]
        self.other = cluster.namespace()
        self.give_rights(self.other)
        self.work_in(self.namespace, self.other)

    def make_namespace(self):
        return self._chart.namespace

    def make_user(self):
        return self._chart.user

    def work_in(self, *namespaces):
        """From the next start."""
        self.namespaces = namespaces
        self.configure(self._config)

    @staticmethod
    def _bindings(namespace):
        return f"/apis/rbac.authorization.k8s.io/v1/namespaces/{namespace}/rolebindings"

    def give_rights(self, namespace):
        metadata = {"name": self._binding["metadata"]["name"]}
        self.cluster.create(self._bindings(namespace), self._binding | {"metadata": metadata})
        chart.await_rights(self.cluster, self._chart.user["token"], self._chart.own, namespace)

    def take_rights(self, namespace):
        self.cluster.delete(self._bindings(namespace))
