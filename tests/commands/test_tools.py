"""Each tool honours its own marks, and no other's."""

import pytest

from reconciler.commands.plan.merging.methods import Method
from reconciler.commands.plan.tools import FLUX_KEY, Applier, Tool, infer

OPTIONS = "argocd.argoproj.io/sync-options"
HELM_KEEP = {"helm.sh/resource-policy": "keep"}
PLAIN = {"kind": "NodePool", "metadata": {}}


def marked(marks, part="annotations"):
    return {"kind": "NodePool", "metadata": {part: marks}}


def those(ask):
    return [tool for tool in Tool if ask(Applier(tool))]


@pytest.mark.parametrize(
    ("live", "tools"),
    [
        (marked(HELM_KEEP), [Tool.HELM]),
        (marked(HELM_KEEP, "labels"), []),
        (marked({FLUX_KEY + "prune": "Disabled"}), [Tool.FLUX]),
        (marked({FLUX_KEY + "prune": "disabled"}, "labels"), [Tool.FLUX]),
        (marked({FLUX_KEY + "prune": "not disabled"}), []),
        (marked({FLUX_KEY + "reconcile": "DISABLED"}), [Tool.FLUX]),
        (marked({FLUX_KEY + "ssa": "ignore"}), [Tool.FLUX]),
        (marked({FLUX_KEY + "ssa": "IfNotPresent"}), []),
        (marked({OPTIONS: "Validate=false, Prune=false"}), [Tool.ARGO]),
        (marked({OPTIONS: "Prune=confirm,Delete=false"}), []),
    ],
)
def test_who_keeps_an_object_that_left_the_files(live, tools):
    assert those(lambda each: each.keeps(live)) == tools


def test_a_deleted_application_has_other_marks_than_one_that_prunes():
    going = Applier(Tool.ARGO, "app", going=True)
    marks = ({OPTIONS: "Delete=false"}, HELM_KEEP, {OPTIONS: "Prune=false"})
    assert [bool(going.keeps(marked(each))) for each in marks] == [True, True, False]


@pytest.mark.parametrize(
    ("manifest", "live", "tools"),
    [
        (marked({FLUX_KEY + "ssa": "Ignore"}), None, [Tool.FLUX]),
        (PLAIN, marked({FLUX_KEY + "reconcile": "disabled"}), [Tool.FLUX]),
        (marked({FLUX_KEY + "ssa": "ifnotpresent"}), PLAIN, [Tool.FLUX]),
        (marked({FLUX_KEY + "ssa": "IfNotPresent"}), None, []),
        (PLAIN, marked({FLUX_KEY + "ssa": "IfNotPresent"}), []),
        (marked({"argocd.argoproj.io/hook": "Skip"}), PLAIN, [Tool.ARGO]),
    ],
)
def test_who_does_not_apply_a_manifest(manifest, live, tools):
    assert those(lambda each: each.ignores(manifest, live)) == tools


def test_who_deletes_an_object_to_create_it_again():
    both = marked({OPTIONS: "Force=true,Replace=true"})
    assert those(lambda each: each.recreates(PLAIN, both)) == [Tool.ARGO]
    assert those(lambda each: each.recreates(marked({OPTIONS: "Replace=true"}), PLAIN)) == []
    assert those(lambda each: each.forces(marked({FLUX_KEY + "force": "Enabled"}), PLAIN)) == [
        Tool.FLUX
    ]


@pytest.mark.parametrize(
    ("managers", "flags", "tools"),
    [
        (["kustomize-controller"], None, [Tool.FLUX]),
        (["argocd-controller", "kubectl"], None, [Tool.ARGO, Tool.OTHER]),
        (["helm-controller"], None, [Tool.HELM]),
        ([], None, [Tool.OTHER]),
        (["helm"], Method("server-side", "kustomize-controller"), [Tool.FLUX]),
        (["kustomize-controller"], Method("client-side"), [Tool.OTHER]),
    ],
)
def test_the_tool_is_the_flags_or_the_records(managers, flags, tools):
    record = [{"manager": each, "operation": "Apply"} for each in managers]
    assert [each.tool for each in infer({"metadata": {"managedFields": record}}, flags)] == tools
