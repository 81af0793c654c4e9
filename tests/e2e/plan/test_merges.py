"""What the cluster would hold: who is asked, how the apply is inferred, and what is refused."""

import json

import pytest
import yaml

from fakes.cluster.install import MANIFESTS
from fakes.waiting import eventually
from tests.e2e.hetzner.builders import inherit
from tests.e2e.policy_hold.builders import policy

FLUX = ("--server-side", "--field-manager=kustomize-controller")


def reasons(plan):
    return {each["reason"] for each in plan["findings"]}


async def private_nodes(fleet, start):
    await fleet.add_pool(replicas=2)
    await inherit(fleet, 2, ipv4=False)
    await start(start=False)
    return fleet.node_class(enablePublicIPv4=False)


async def test_a_line_deleted_under_flux_or_helm_replaces_the_nodes(kube, fleet, start, repository):
    private, public = await private_nodes(fleet, start), fleet.node_class()
    repository.apply([private], *FLUX)
    for role, merge in (("viewer", "local"), ("admin", "server")):
        result = await repository.plan([public], "--max-replacements=0", "-o", "json", role=role)
        (line,) = result.json()["objects"]
        assert (result.code, result.json()["replacements"]) == (3, 2)
        assert (line["merge"], line["fieldManager"]) == (merge, "kustomize-controller")
    assert (await kube.get("HCloudNodeClass", "default"))["spec"]["enablePublicIPv4"] is False
    for flags in (["--server-side=false"], ["--server-side", "--field-manager=another"]):
        assert (await repository.plan([public], *flags)).code == 0
    forbidden = await repository.plan([public], "--merge=server")
    assert (forbidden.code, "you may not patch hcloudnodeclasses" in forbidden.stderr) == (2, True)
    local = await repository.json([public], "--merge=local", role="admin")
    assert local["objects"][0]["merge"] == "local"

    for manager, code, found in (
        ("helm", 3, "PublicIPv4Drift"),
        ("kubectl-create", 2, "MergeUnknown"),
    ):
        await kube.delete("HCloudNodeClass", "default")
        repository.plane.kubectl(
            "create", f"--field-manager={manager}", "-f", "-", stdin=json.dumps(private)
        )
        result = await repository.plan([public], "--max-replacements=0", "-o", "json")
        assert (result.code, found in reasons(result.json())) == (code, True)
        assert (await repository.plan([private])).code == 0


async def test_a_conflict_is_refused_or_unknown_as_the_flags_allow(fleet, start, repository):
    private = await private_nodes(fleet, start)
    repository.apply([private], "--server-side")
    await fleet.edit_class(locations=["nbg1", "hel1"])
    for role in ("viewer", "admin"):
        refused = await repository.plan([private], "--server-side", role=role)
        assert (refused.code, "spec.locations" in refused.stderr) == (2, True)
        assert reasons(await repository.json([private], role=role)) == {"ConflictUnknown"}
        forced = await repository.plan([private], "--server-side", "--force-conflicts", role=role)
        assert forced.code == 0


async def test_our_own_crds_and_plan_refuse_the_same_slips(plane, fleet, start, repository):
    await start(start=False)
    crds = [yaml.safe_load(each.read_text()) for each in MANIFESTS.glob("crds/hetzner/*.yaml")]
    pool = fleet.node_pool
    node_class = yaml.dump(fleet.node_class())
    slips = [
        (pool(replicas=-1), "spec.replicas must be at least 0"),
        (pool(budgets=[{"nodes": "two"}]), "spec.disruption.budgets[0].nodes must match"),
        (pool(disruption={"budget": []}), "spec.disruption.budget is an unknown field"),
        (fleet.node_class(enablePublicIpv4=False), "spec.enablePublicIpv4 is an unknown field"),
        (node_class + "  labels: {backup: y}", "spec.labels.backup must be of type string"),
        (node_class + "  labels: {build: 1e5}", "spec.labels.build must be of type string"),
    ]
    for slip, error in slips:
        # With our CRDs in the input, they are the schema whichever the cluster has.
        for role, more in (("viewer", crds), ("admin", [])):
            result = await repository.plan([slip, *more], role=role)
            assert (result.code, error in result.stderr) == (2, True), result
        with pytest.raises(RuntimeError):
            plane.kubectl("apply", "-f", repository.write("slip.yaml", slip))
    assert (await repository.plan([node_class + "  enablePublicIPv4: n"])).code == 0


@pytest.mark.min_kube("1.30")
async def test_only_the_server_knows_of_admission(kube, start_service, repository):
    repository.env = (await start_service("policy-hold", start=False)).env
    rule = {"apiGroups": ["*"], "apiVersions": ["*"], "operations": ["CREATE"]}
    head = {"apiVersion": "admissionregistration.k8s.io/v1", "metadata": {"name": "no-web"}}
    spec = {
        "matchConstraints": {"resourceRules": [rule | {"resources": ["networkpolicies"]}]},
        "validations": [{"expression": "object.metadata.name != 'web'", "message": "not web"}],
    }
    binding = {"policyName": "no-web", "validationActions": ["Deny"]}
    await kube.create(head | {"kind": "ValidatingAdmissionPolicy", "spec": spec})
    await kube.create(head | {"kind": "ValidatingAdmissionPolicyBinding", "spec": binding})

    async def refused():
        return "not web" in (await repository.plan([policy("web", "default")], role="admin")).stderr

    await eventually(refused)
    viewed = await repository.plan([policy("web", "default")])
    assert (viewed.code, "admission webhooks were not asked" in viewed.stdout) == (1, True)


async def test_a_namespace_in_the_same_input_is_merged_locally(start_service, repository):
    repository.env = (await start_service("policy-hold", start=False)).env
    space = {"apiVersion": "v1", "kind": "Namespace", "metadata": {"name": "new"}}
    between = [policy(f"p{number}", "default", opted_in=False) for number in range(20)]
    plan = await repository.json([space, *between, policy("web", "new")], role="admin")
    assert [each["merge"] for each in plan["objects"]] == ["server"] * 21 + ["local"]
    assert reasons(plan) == {"OptedIn"}
    alone = await repository.plan([policy("web", "new")])
    assert (alone.code, "neither the cluster nor the input" in alone.stderr) == (2, True)
