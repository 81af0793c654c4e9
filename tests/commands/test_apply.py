"""Our local merge against what the real kubectl and API server make of the same files."""

import json

import pytest

from reconciler.commands import apply, schemas
from reconciler.features.hypervisors.views import HYPERVISORS
from reconciler.kube.kinds import CONFIG_MAPS, NODES
from reconciler.kube.objects import Key, now

TAINT = {"key": "a", "effect": "NoSchedule"}


def essence(obj):
    meta = obj["metadata"]
    annotations = {k: v for k, v in meta.get("annotations", {}).items() if k != apply.LAST_APPLIED}
    content = (obj.get("spec") or {}, obj.get("data") or {})
    return meta.get("labels") or {}, annotations, sorted(meta.get("finalizers", [])), content


@pytest.mark.parametrize(
    ("resource", "first", "by_others", "second"),
    [
        (
            CONFIG_MAPS,
            {"data": {"kept": "1", "dropped": "1"}, "metadata": {"annotations": {"a": "1"}}},
            {"data": {"theirs": "1", "nulled": "1"}, "metadata": {"annotations": {"b": "1"}}},
            {"data": {"kept": "2", "nulled": None}},
        ),
        (CONFIG_MAPS, {"data": {"a": "1"}}, {"data": {"theirs": "1"}}, {}),
        (
            NODES,
            {"metadata": {"finalizers": ["a.io/1"], "labels": {"a": "1"}}},
            {"metadata": {"finalizers": ["a.io/1", "b.io/1"]}, "spec": {"taints": [TAINT]}},
            {
                "metadata": {"finalizers": ["a.io/2"], "labels": {"b": "1"}},
                "spec": {"taints": [TAINT | {"key": "b"}]},
            },
        ),
        (
            HYPERVISORS,
            {"spec": {"aggregates": ["a", "b"], "lifecycleEnabled": False}},
            {"spec": {"customTraits": ["T"]}},
            {"spec": {"aggregates": ["c"]}, "status": {"internalIp": "127.0.0.1"}},
        ),
    ],
)
async def test_the_merge_is_kubectls(plane, kube, crds, resource, first, by_others, second):
    await crds("hypervisor")
    key = Key("default" if resource.namespaced else "", "x")
    crd = await kube.get("CustomResourceDefinition", str(HYPERVISORS))
    schema = schemas.schema_of(crd["spec"]["versions"][0]) if resource.custom else {}

    def really_apply(content):
        metadata = {"name": "x", **content.get("metadata", {})}
        manifest = {"apiVersion": resource.api_version, "kind": resource.kind, **content}
        manifest["metadata"] = metadata
        flags = ("-n", "default", "--validate=false", "-o", "json", "-f", "-")
        return manifest, json.loads(plane.kubectl("apply", *flags, stdin=json.dumps(manifest)))

    really_apply(first)
    live = await kube.patch(resource.kind, "x", by_others, key.namespace or None)
    manifest, real = really_apply(second)
    ours = apply.applied(resource, key, live, manifest, schema, now())
    assert essence(ours) == essence(real)
    assert ours.get("status") == real.get("status")
    if resource.custom:
        assert ours["metadata"]["generation"] == real["metadata"]["generation"]
    assert apply.same(real, apply.applied(resource, key, real, manifest, schema, now()))


SCHEMA = {
    "properties": {
        "spec": {
            "required": ["rules"],
            "properties": {
                "rules": {
                    "type": "array",
                    "items": {"properties": {"mode": {"enum": ["a", "b"], "default": "a"}}},
                },
                "labels": {"additionalProperties": {"type": "string"}},
                "free": {"x-kubernetes-preserve-unknown-fields": True},
            },
        }
    }
}


def test_defaults_reach_into_lists():
    filled = schemas.with_defaults(SCHEMA, {"spec": {"rules": [{}, {"mode": "b"}]}})
    assert filled == {"spec": {"rules": [{"mode": "a"}, {"mode": "b"}]}}


def test_the_common_slips_are_named():
    spec = {"rules": [{"mode": "c"}], "lables": {}, "labels": {"a": "b"}, "free": {"x": [{"y": 1}]}}
    assert list(schemas.objections(SCHEMA, {"spec": spec})) == [
        "spec.rules[0].mode must be one of a, b",
        "spec.lables is an unknown field",
    ]
    assert list(schemas.objections(SCHEMA, {"spec": {}})) == ["spec.rules is required"]


def test_a_field_is_kept_if_declared_or_under_one_that_keeps_all():
    paths = ("spec.rules.mode", "spec.free.any.thing", "spec.rules.other", "status")
    assert [schemas.keeps(SCHEMA, path) for path in paths] == [True, True, False, False]
