"""The Helm chart, held against kustomize, the code and the real API server.

test_shipped.py holds the components against `rights()`, so a chart that equals them agrees too.
"""

import asyncio
import json
import re
import shutil

import pytest
import yaml

from fakes import everything
from fakes.cluster.binaries import HELM_VERSIONS
from fakes.cluster.helm import CHART, HelmError, helm, render
from fakes.cluster.install import MANIFESTS, build, create_namespace, remove_crds
from fakes.waiting import eventually
from reconciler import __version__, features
from reconciler.settings import ServiceSettings, variables
from reconciler.wiring import Configuration
from tests.e2e.policy_hold.builders import FINALIZER, finalizers_are, policy
from tests.e2e.test_shipped import INSTALLS, granted, viewer_rules

pytestmark = pytest.mark.slow

IMAGE = {"image": {"repository": "registry.example.com/reconciler"}}
ON = {"enabled": True}
HETZNER = ON | {"clusterName": "prod", "existingSecret": "hcloud-token"}
STANDALONE = HETZNER | {"mode": "standalone", "rivalLease": "none"}
WEBHOOK = ON | {"existingSecret": "reconciler-webhook-tls", "certificate": "reconciler-webhook"}
COMPONENTS = {
    "hypervisors": ("hypervisors", ON),
    "snapshot-cpu": ("snapshotCpu", ON),
    "snapshot-cpu-policy": ("snapshotCpu", {"policy": ON}),
    "snapshot-cpu-webhook": ("snapshotCpu", {"webhook": WEBHOOK}),
    "snapshot-cpu-webhook-legacy": ("snapshotCpu", {"webhook": WEBHOOK}),
    "hetzner-companion": ("hetzner", HETZNER | {"mode": "companion"}),
    "hetzner-standalone": ("hetzner", STANDALONE),
    "teardown": ("teardown", ON),
    "teardown-bundle": ("teardown", {"bundleConfigMap": "hive-bundle"}),
    "policy-hold": ("policyHold", ON),
    "sandboxes": ("sandboxes", ON),
    "sandboxes-exec": ("sandboxes", {"allowExec": True}),
    "sandboxes-snapshots": ("sandboxes", {"snapshotRegistry": "registry.example.com/snaps"}),
}
EVERY_FEATURE = [name for name in COMPONENTS if name != "hetzner-companion"]


def values_for(*components):
    values = dict(IMAGE)
    for feature, own in map(COMPONENTS.get, components):
        values[feature] = values.get(feature, {}) | own
    return values


def of_kind(objects, kind):
    return [obj for obj in objects if obj["kind"] == kind]


def pod_of(objects, kind="Deployment"):
    (workload,) = of_kind(objects, kind)
    return workload["spec"]["template"]["spec"]


def environment(container):
    return {each["name"]: each["value"] for each in container["env"] if "value" in each}


def is_hook(obj):
    return "helm.sh/hook" in obj["metadata"].get("annotations", {})


def pruned(value):
    """Without what only a chart adds, and with named items by their names."""
    if isinstance(value, dict):
        only_charts = ("app.kubernetes.io/instance", "imagePullPolicy", "image", "items")
        return {key: pruned(each) for key, each in value.items() if key not in only_charts}
    if isinstance(value, list):
        if value and all(isinstance(each, dict) and "name" in each for each in value):
            return {each["name"]: pruned(each) for each in value}
        own_namespace = "kubernetes.io/metadata.name"
        return [
            pruned(e) for e in value if not isinstance(e, dict) or e.get("key") != own_namespace
        ]
    return value


@pytest.mark.parametrize("components", INSTALLS, ids="+".join)
def test_the_chart_installs_what_the_components_do(components):
    version = "1.27.0" if "snapshot-cpu-webhook-legacy" in components else "1.34.0"
    chart = [o for o in render(values_for(*components), kube_version=version) if not is_hook(o)]
    overlay = build(*components, "lease-priority")
    assert granted(chart) == granted(overlay)

    # The chart also sets what a kustomize user writes in an overlay.
    ours, theirs = (pod_of(objects)["containers"][0] for objects in (chart, overlay))
    names = {each["name"] for each in theirs["env"]}
    ours["env"] = [each for each in ours["env"] if each["name"] in names]

    def comparable(objects):
        return {
            (obj["kind"], obj["metadata"]["name"]): pruned(
                obj | {"metadata": None, "apiVersion": None}
            )
            for obj in objects
            if obj["kind"] not in ("Namespace", "NetworkPolicy")
        }

    def open_ports(objects):
        rules = [r for each in of_kind(objects, "NetworkPolicy") for r in each["spec"]["ingress"]]
        return {port["port"] for rule in rules for port in rule["ports"]}

    assert comparable(chart) == comparable(overlay)
    assert open_ports(chart) == open_ports(overlay)


def test_every_variable_has_a_value_and_the_service_accepts_the_examples(tmp_path):
    uncommented = re.sub(r"(?m)^  # ([a-z]\w*: \S+)$", r"  \1", (CHART / "values.yaml").read_text())
    values = yaml.safe_load(uncommented.replace("settings: {}", "settings:"))
    for key, own in values_for(*EVERY_FEATURE).items():
        values[key] |= own
    values["otlp"]["endpoint"] = "http://collector:4318"
    env = environment(pod_of(render(values))["containers"][0])

    classes = [ServiceSettings, *(features.load(f).settings_class for f in features.SWITCHES)]
    assert {name for each in classes for name in variables(each)} - env.keys() == {
        "HCLOUD_TOKEN",
        "RECONCILER_HTTP_ADDRESS",
        "RECONCILER_LEADER_ELECTION",
        "RECONCILER_NAMESPACE",
    }
    (tmp_path / "token").write_text("x")
    env["HCLOUD_TOKEN_FILE"] = str(tmp_path / "token")
    configuration = Configuration.read(env, serving=True)
    assert (configuration.unknown, list(configuration.features)) == ((), list(features.SWITCHES))
    assert configuration.service.dry_run
    assert configuration.traces.enabled
    assert env["OTEL_TRACES_SAMPLER_ARG"] == "0.1"


@pytest.mark.parametrize(
    ("change", "named"),
    [
        ({"image": {}}, "repository"),
        ({"policyHold": {}}, "No feature is on"),
        ({"dryrun": False}, "dryrun"),
        ({"dryRun": "no"}, "dryRun"),
        ({"dryRun": None}, "dryRun"),
        ({"policy_hold": ON}, "policy_hold"),
        ({"policyHold": ON | {"setle": "1s"}}, "setle"),
        ({"policyHold": ON | {"settle": "10"}}, "settle"),
        ({"settings": {"workers": 0}}, "workers"),
        ({"hetzner": HETZNER}, "mode"),
        ({"hetzner": STANDALONE | {"rivalLease": ""}}, "rivalLease"),
        ({"hetzner": STANDALONE | {"clusterName": ""}}, "clusterName"),
        ({"hetzner": STANDALONE | {"existingSecret": ""}}, "existingSecret"),
        ({"hetzner": STANDALONE | {"token": "x"}}, "token"),
        ({"snapshotCpu": ON | {"webhook": WEBHOOK | {"certificate": ""}}}, "caBundle"),
        ({"otlp": {"endpoint": "collector:4318"}}, "endpoint"),
        ({"extraEnv": [{"name": "RECONCILER_DRY_RUN", "value": "false"}]}, "RECONCILER_DRY_RUN"),
    ],
)
def test_wrong_values_are_refused_by_name(change, named):
    with pytest.raises(HelmError, match=named):
        render(values_for("policy-hold") | change)


def test_scheduling_values_reach_the_service_and_the_uninstall_job():
    scheduling = {
        "nodeSelector": {"role": "system"},
        "tolerations": [{"operator": "Exists"}],
        "priorityClassName": "system-cluster-critical",
        "affinity": {"nodeAffinity": {"preferredDuringSchedulingIgnoredDuringExecution": []}},
        "imagePullSecrets": [{"name": "pull"}],
    }
    container = {"image": {"repository": "r", "tag": "7"}, "resources": {"limits": {"cpu": 2}}}
    objects = render(values_for("policy-hold") | scheduling | container)
    for pod in (pod_of(objects), pod_of(objects, "Job")):
        assert scheduling.items() <= pod.items()
        assert pod["containers"][0]["image"] == "r:7"
        assert pod["containers"][0]["resources"]["limits"] == {"cpu": 2, "memory": "512Mi"}


def test_a_packaged_chart_carries_the_crds_alerts_and_dashboard_and_they_are_opt_in(tmp_path):
    helm("package", CHART, f"--destination={tmp_path}")
    package = tmp_path / f"reconciler-{__version__}.tgz"
    values = values_for("policy-hold")
    extras = {"CustomResourceDefinition", "ServiceMonitor", "PrometheusRule", "ConfigMap"}
    plain = render(values, chart=package)
    assert not extras & {obj["kind"] for obj in plain}
    assert pod_of(plain)["containers"][0]["image"].endswith(f":{__version__}")

    values |= dict.fromkeys(("serviceMonitor", "alerts", "dashboard"), ON)
    values["crds"] = dict.fromkeys(("hetzner", "hypervisors", "sandboxes", "teardown"), True)
    objects = render(values, release="blue", chart=package)

    crds = {crd["metadata"]["name"]: crd for crd in of_kind(objects, "CustomResourceDefinition")}
    shipped = [yaml.safe_load(path.read_text()) for path in MANIFESTS.glob("crds/*/*.yaml")]
    assert crds == {crd["metadata"]["name"]: crd for crd in shipped}

    (service,), (monitor,), (rule,), (dashboard,) = (
        of_kind(objects, kind)
        for kind in ("Service", "ServiceMonitor", "PrometheusRule", "ConfigMap")
    )
    assert (
        monitor["spec"]["selector"]["matchLabels"].items() <= service["metadata"]["labels"].items()
    )
    alerts = (MANIFESTS / "monitoring" / "alerts.yaml").read_text()
    job = service["metadata"]["name"]
    assert rule["spec"] == yaml.safe_load(alerts.replace("reconciler-metrics", job))
    assert json.loads(dashboard["data"]["reconciler.json"]) == json.loads(
        (MANIFESTS / "monitoring" / "dashboard.json").read_text()
    )


@pytest.mark.parametrize("version", HELM_VERSIONS)
async def test_releases_of_any_name_install_side_by_side_and_leave_nothing(plane, kube, version):
    values = values_for(*EVERY_FEATURE) | {"replicaCount": 0, "uninstall": {"release": False}}
    values["snapshotCpu"] = ON  # A gate would outlast this test in the server's cache.
    long = "x" * 52
    releases = [("1.0", "123"), ("1-0", "123"), ("1.0", "n" * 63), (f"{long}a", "true")]
    releases.append((f"{long}b", "true"))

    def run(verb, release, namespace, *more, **options):
        arguments = (verb, release, *more, f"--namespace={namespace}")
        return helm(*arguments, kubeconfig=plane.kubeconfig(), version=version, **options)

    async def ours(kind):
        return await kube.list(kind, labels={"app.kubernetes.io/managed-by": "Helm"})

    for release in releases:
        await asyncio.to_thread(
            run, "install", *release, CHART, "--create-namespace", values=values
        )
    deployments = await ours("Deployment")
    leases = set()
    for deployment in deployments:
        pod, namespace = (
            pod_of([deployment | {"kind": "Deployment"}]),
            deployment["metadata"]["namespace"],
        )
        leases.add((namespace, environment(pod["containers"][0])["RECONCILER_LEASE"]))
        account = f"--as=system:serviceaccount:{namespace}:{pod['serviceAccountName']}"
        for action in (("update", "leases"), ("delete", "nodes")):
            assert plane.kubectl("auth", "can-i", *action, account, "-n", namespace) == "yes\n"
    assert len(leases) == len(releases)

    for release in releases:
        await asyncio.to_thread(run, "uninstall", *release)
    for kind in ("Deployment", "ClusterRole", "ClusterRoleBinding", "Role", "Service"):
        assert await ours(kind) == []


async def test_helm_overwrites_no_crd_of_another_and_deletes_none_of_its_own(plane, kube, crds):
    values = values_for("teardown") | {"replicaCount": 0, "crds": {"teardown": True}}
    cluster = {"kubeconfig": plane.kubeconfig()}
    await crds("hive")
    with pytest.raises(HelmError, match="cannot be imported"):
        helm("install", "blue", CHART, values=values, **cluster)
    await remove_crds(kube, "hive")
    helm("install", "blue", CHART, values=values, **cluster)
    helm("uninstall", "blue", "--no-hooks", **cluster)
    crd = await kube.get("CustomResourceDefinition", "hiveconfigs.hive.openshift.io")
    assert "deletionTimestamp" not in crd["metadata"]


def test_the_values_in_the_manual_are_accepted():
    docs = MANIFESTS.parent / "docs"
    values = {}
    for page in ("deployment.md", "monitoring.md"):
        values |= yaml.safe_load(re.search(r"(?s)```yaml(.*?)```", (docs / page).read_text())[1])
    objects = render(values)
    assert environment(pod_of(objects)["containers"][0])["RECONCILER_HETZNER"] == "companion"
    assert of_kind(objects, "ServiceMonitor")


@pytest.mark.min_kube("1.30")
def test_the_server_accepts_the_gates_and_hooks_of_an_oddly_named_release(plane, kube):
    plane.kubectl("create", "namespace", "123")
    objects = render(values_for(*EVERY_FEATURE), release="1." + "x" * 51, namespace="123")
    stdin = yaml.safe_dump_all(objects)
    created = plane.kubectl("create", "--dry-run=server", "-f", "-", stdin=stdin)
    assert len(created.splitlines()) == len(objects)


async def test_uninstall_runs_release_with_rights_of_its_own_once_the_service_is_deleted(
    plane, kube, crds, namespace, start_service
):
    """No kubelet runs here, so this test runs the Job's command and reports its end."""
    await crds(*everything.CRDS)
    await create_namespace(kube, "ops")
    await kube.create(policy("web", namespace, finalizers=[FINALIZER]))
    values = values_for(*EVERY_FEATURE) | {"replicaCount": 0, "snapshotCpu": ON}
    cluster = {"kubeconfig": plane.kubeconfig(namespace="ops")}
    await asyncio.to_thread(helm, "install", "blue", CHART, values=values, **cluster)
    uninstall = asyncio.create_task(
        asyncio.to_thread(helm, "uninstall", "blue", "--timeout=60s", **cluster)
    )

    (job,) = await eventually(lambda: kube.list("Job", "ops"))
    assert await kube.list("Deployment", "ops") == []
    pod = job["spec"]["template"]["spec"]
    (container,) = pod["containers"]
    service = await start_service(start=False)
    released = await service.cli(
        *container["args"],
        token=await kube.token(pod["serviceAccountName"], "ops"),
        env=environment(container) | {"RECONCILER_NAMESPACE": "ops"},
    )
    assert released.code == 0, released.stderr
    assert released.stdout.count("nothing is left") == len(features.SWITCHES)
    await finalizers_are(kube, "web", namespace)

    now = job["metadata"]["creationTimestamp"]
    done = [{"type": kind, "status": "True"} for kind in ("SuccessCriteriaMet", "Complete")]
    status = {"startTime": now, "completionTime": now, "succeeded": 1, "conditions": done}
    await kube.patch(
        "Job", job["metadata"]["name"], {"status": status}, "ops", subresource="status"
    )
    await uninstall
    for kind in ("ClusterRole", "ClusterRoleBinding", "ServiceAccount", "NetworkPolicy"):
        assert await kube.list(kind, labels={"app.kubernetes.io/instance": "blue"}) == []


def test_rights_by_name_follow_the_release_and_the_values():
    values = values_for("snapshot-cpu", "snapshot-cpu-policy", "teardown")
    values["snapshotCpu"] |= {"configMap": "classes", "rulesConfigMap": "rules"}
    values["teardown"] = ON | {"namespaces": ["old", "new"]}
    objects = [obj for obj in render(values, release="blue") if not is_hook(obj)]
    patched = {
        (resource, name) for _, resource, verb, _, name in granted(objects) if verb == "patch"
    }
    assert {each for each in patched if each[0] in ("namespaces", "serviceaccounts")} == {
        ("namespaces", "old"),
        ("namespaces", "new"),
        ("serviceaccounts", "reconciler-blue-snapshot-cpu-params"),
    }
    viewed = {name for rule in viewer_rules(objects) for name in rule.get("resourceNames", ())}
    assert {"classes", "rules", "reconciler-blue-snapshot-cpu-params"} <= viewed


def test_the_chart_can_be_a_dependency_with_a_condition(tmp_path):
    shutil.copytree(CHART, tmp_path / "charts" / "reconciler")
    dependency = {"name": "reconciler", "version": __version__, "condition": "reconciler.enabled"}
    parent = {"apiVersion": "v2", "name": "platform", "version": "1.0.0"}
    (tmp_path / "Chart.yaml").write_text(json.dumps(parent | {"dependencies": [dependency]}))
    for enabled in (True, False):
        values = {"reconciler": values_for("policy-hold") | {"enabled": enabled}}
        assert len(of_kind(render(values, chart=tmp_path), "Deployment")) == enabled


def test_with_namespaces_for_sandboxes_their_rights_end_there():
    values = values_for("sandboxes", "sandboxes-exec", "sandboxes-snapshots")
    everywhere = granted([obj for obj in render(values) if not is_hook(obj)])
    values["sandboxes"]["namespaces"] = ["a", "b"]
    narrowed = granted([obj for obj in render(values) if not is_hook(obj)])
    assert {resource for _, resource, _, namespace, _ in narrowed if not namespace} == {
        "events",
        "leases",
        "nodes",
    }
    assert narrowed - everywhere == {
        (group, resource, verb, namespace, name)
        for group, resource, verb, _, name in everywhere - narrowed
        for namespace in "ab"
    }
