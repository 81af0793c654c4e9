import json

import pytest
import yaml

from reconciler.features.teardown import bundle
from reconciler.features.teardown.views import HiveConfig
from reconciler.kube.manifests import BadManifest
from reconciler.kube.objects import Meta
from tests.e2e.teardown.builders import COMPONENT, EXAMPLE_BUNDLE, obj, workload

CONFIG = HiveConfig(Meta("hive", uid="u1"), {"targetNamespace": "b"})
OBJECTS = [d for f in sorted(EXAMPLE_BUNDLE.iterdir()) for d in yaml.safe_load_all(f.read_text())]
TEXT = yaml.safe_dump_all(OBJECTS)
LIST = {"apiVersion": "v1", "kind": "List", "items": OBJECTS}


def bodies(directory):
    return [item.body for item in bundle.load(directory, CONFIG)]


@pytest.fixture
def load(tmp_path):
    def write_and_load(*objects):
        (tmp_path / "all.yaml").write_text(yaml.safe_dump_all(objects))
        return {item.ref.resource.kind: item for item in bundle.load(tmp_path, CONFIG)}

    return write_and_load


def exported(each):
    annotations = {
        "deployment.kubernetes.io/revision": "7",
        "kubectl.kubernetes.io/last-applied-configuration": "{}",
    }
    server = {
        "namespace": "a",
        "uid": "u0",
        "resourceVersion": "9",
        "generation": 3,
        "creationTimestamp": "2024-01-01T00:00:00Z",
        "managedFields": [{}],
        "ownerReferences": [{"uid": "gone"}],
        "annotations": annotations,
    }
    return each | {"metadata": each["metadata"] | server, "status": {"replicas": 1}}


FORMS = {
    "several documents.yml": TEXT,
    "empty documents.yaml": "---\n# Source: x\n---\n" + TEXT + "---\n\n---\n",
    "crlf.yaml": TEXT.replace("\n", "\r\n"),
    "bom.yaml": "\ufeff" + TEXT,
    "list.yaml": yaml.safe_dump(LIST),
    "list.json": "\ufeff" + json.dumps(LIST, indent="\t"),
    "exported.yaml": yaml.safe_dump_all(map(exported, OBJECTS)),
}


@pytest.mark.parametrize("name", FORMS)
def test_a_bundle_reads_the_same_however_it_was_saved(name, tmp_path):
    (tmp_path / name).write_bytes(FORMS[name].encode())
    (tmp_path / "README.md").write_text("not: [a manifest")
    assert bodies(tmp_path) == bodies(EXAMPLE_BUNDLE)


def test_a_mounted_config_map_is_read_once_through_its_symlinks(tmp_path):
    (version := tmp_path / "..2024_01_01").mkdir()
    (version / "all.yaml").write_text(TEXT)
    (tmp_path / "..data").symlink_to(version.name)
    (tmp_path / "all.yaml").symlink_to("..data/all.yaml")
    assert bodies(tmp_path) == bodies(EXAMPLE_BUNDLE)


def test_objects_come_in_order_labelled_and_owned():
    found = bodies(EXAMPLE_BUNDLE)
    assert [(each["kind"], each["metadata"].get("namespace")) for each in found] == [
        ("NetworkPolicy", "b"),
        ("ServiceAccount", "b"),
        ("ConfigMap", "b"),
        ("ClusterRole", None),
        ("ClusterRoleBinding", None),
        ("Deployment", "b"),
    ]
    for each in found:
        assert each["metadata"]["labels"] == {"reconciler.internal/bundle": "hive"}
        assert [owner["uid"] for owner in each["metadata"]["ownerReferences"]] == ["u1"]


def test_only_references_to_the_bundles_own_objects_follow_the_target(load):
    def in_a(name, **more):
        return {"name": name, "namespace": "a", **more}

    subjects = [in_a(n, kind="ServiceAccount") for n in ("ours", "theirs")] + [
        in_a("ours", kind="User")
    ]
    clients = [{"service": in_a("hook")}, {"service": in_a("kubernetes")}, {"url": "https://a"}]
    found = load(
        obj("ServiceAccount", "ours"),
        obj("Service", "hook"),
        obj("ClusterRoleBinding", "hive:all", subjects=subjects),
        obj("APIService", "v1.x", spec={"service": in_a("hook")}),
        obj("ValidatingWebhookConfiguration", "x", webhooks=[{"clientConfig": c} for c in clients]),
        obj("ConfigMap", "x", data={"${TARGET_NAMESPACE}": "hook.${TARGET_NAMESPACE}.svc ${X} a"}),
    )
    assert [s["namespace"] for s in found["ClusterRoleBinding"].body["subjects"]] == ["b", "a", "a"]
    assert found["APIService"].body["spec"]["service"]["namespace"] == "b"
    webhooks = found["ValidatingWebhookConfiguration"].body["webhooks"]
    assert [each["clientConfig"] for each in webhooks] == [
        {"service": {"name": "hook", "namespace": "b"}},
        *clients[1:],
    ]
    assert found["ConfigMap"].body["data"] == {"${TARGET_NAMESPACE}": "hook.b.svc ${X} a"}


def test_a_pod_template_gets_the_component_label_and_an_aliased_selector_does_not(load):
    aliased, own = workload("Deployment", "x", label="app"), workload("StatefulSet", "z")
    aliased["spec"]["selector"]["matchLabels"] = aliased["spec"]["template"]["metadata"]["labels"]
    own["spec"]["template"]["metadata"]["labels"][COMPONENT] = "chosen"
    specs = {kind: item.body["spec"] for kind, item in load(aliased, own).items()}
    assert specs["Deployment"]["template"]["metadata"]["labels"] == {"app": "x", COMPONENT: "x"}
    assert specs["Deployment"]["selector"] == {"matchLabels": {"app": "x"}}
    assert specs["StatefulSet"]["template"]["metadata"]["labels"] == {COMPONENT: "chosen"}


def test_what_a_pod_cannot_start_without_is_needed(load):
    found = load(
        obj("ConfigMap", "bundled"),
        workload(
            "Deployment",
            "x",
            serviceAccountName="account",
            imagePullSecrets=[{"name": "s1"}],
            volumes=[
                {"secret": {"secretName": "s2"}},
                {"secret": {"secretName": "spare", "optional": True}},
                {"configMap": {"name": "bundled"}},
                {
                    "projected": {
                        "sources": [{"secret": {"name": "s3"}}, {"configMap": {"name": "c1"}}]
                    }
                },
                {"emptyDir": None},
            ],
            initContainers=[
                {"envFrom": [{"secretRef": {"name": "s4"}}, {"configMapRef": {"name": "c2"}}]}
            ],
            containers=[
                {
                    "envFrom": None,
                    "env": [
                        {"valueFrom": {"secretKeyRef": {"name": "s5"}}},
                        {"valueFrom": {"configMapKeyRef": {"name": "c3"}}},
                        {"valueFrom": {"fieldRef": {}}},
                        {"value": "x"},
                    ],
                }
            ],
        ),
    )
    assert sorted(map(str, bundle.outside_needs(list(found.values())))) == [
        *(f"ConfigMap b/c{n}" for n in (1, 2, 3)),
        *(f"Secret b/s{n}" for n in (1, 2, 3, 4, 5)),
        "ServiceAccount b/account",
    ]


@pytest.mark.parametrize(
    ("objects", "cause"),
    [
        ([obj("Namespace", "x")], "cannot hold a Namespace of v1"),
        ([obj("Service", "x") | {"apiVersion": "serving.knative.dev/v1"}], "of serving.knative"),
        ([obj("Role", "x") | {"apiVersion": "rbac.authorization.k8s.io/v1beta1"}], "only rbac"),
        ([obj("Secret", "x", "one"), obj("Secret", "x", "two")], "Secret b/x is also in"),
        *(([obj("Secret", name)], "no usable metadata.name") for name in (None, "..", "a/b")),
        ([obj("Secret", "x", labels=["a"])], "metadata.labels is not a mapping"),
        ([obj("Secret", "x", stringData={"pin": 1234})], "stringData.pin is not text"),
        ([obj("RoleBinding", "x", subjects="all")], "subjects is not a list"),
        ([obj("Deployment", "x", spec={"template": 1})], "spec.template is not a mapping"),
        ([workload("Deployment", "x", volumes={"a": 1})], "$.volumes"),
        ([workload("Deployment", "x", volumes=[{"secret": {}}])], "a Secret named ''"),
        ([workload("Deployment", "hive-operator")], "takes the place of hive-operator"),
        ([{"metadata": {}}], "no apiVersion"),
    ],
)
def test_an_invalid_bundle_names_the_file_and_the_cause(objects, cause, load):
    with pytest.raises(BadManifest, match=r"all\.yaml:\d+: ") as refusal:
        load(*objects)
    assert cause in str(refusal.value)


@pytest.mark.parametrize("state", ["absent", "empty", "only comments", "broken", "dangling link"])
def test_a_bundle_that_cannot_be_read_is_invalid_and_not_absent(state, tmp_path):
    file = tmp_path / "all.yaml"
    if state == "dangling link":
        file.symlink_to("nowhere")
    elif text := {"only comments": "# later\n---\n", "broken": TEXT + "a: [b\n"}.get(state):
        file.write_text(text)
    with pytest.raises(BadManifest) as refusal:
        bundle.load(tmp_path / "absent" if state == "absent" else tmp_path, CONFIG)
    assert str(tmp_path) in str(refusal.value)
