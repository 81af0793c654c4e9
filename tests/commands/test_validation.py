import pytest

from reconciler.commands import schemas
from reconciler.commands.plan.merging import validation

SPEC = {
    "type": "object",
    "required": ["rules"],
    "properties": {
        "rules": {
            "type": "array",
            "items": {
                "type": "object",
                "properties": {"mode": {"enum": ["a", "b"], "default": "a"}},
            },
        },
        "labels": {"type": "object", "additionalProperties": {"type": "string"}},
        "free": {"x-kubernetes-preserve-unknown-fields": True},
        "count": {"type": "integer", "format": "int32", "minimum": 0},
        "share": {"x-kubernetes-int-or-string": True},
        "word": {"type": "string", "pattern": "^[a-z]+$"},
        "when": {"type": "string", "format": "date-time", "nullable": True},
        "tags": {"type": "array", "x-kubernetes-list-type": "set"},
    },
}
SCHEMA = {"type": "object", "properties": {"spec": SPEC}}


def obj(**spec):
    return {"metadata": {}, "spec": {"rules": [], **spec}}


def test_defaults_reach_into_lists_and_take_the_place_of_nulls():
    given = {"spec": {"rules": [{}, {"mode": "b"}, {"mode": None}], "count": None, "when": None}}
    assert validation.with_defaults(SCHEMA, given) == {
        "spec": {"rules": [{"mode": "a"}, {"mode": "b"}, {"mode": "a"}], "when": None}
    }


def test_only_a_field_that_the_server_would_drop_is_unknown():
    spec = {"rules": [{"mod": 1}], "lables": {}, "labels": {"a": "b"}, "free": {"x": [{"y": 1}]}}
    assert list(validation.unknown_fields(SCHEMA, {"spec": spec})) == [
        "spec.rules[0].mod is an unknown field",
        "spec.lables is an unknown field",
    ]


@pytest.mark.parametrize(
    ("given", "objection"),
    [
        (obj(rules=[{"mode": "hunter2"}]), "spec.rules[0].mode must be one of a, b"),
        (obj(count=-1), "spec.count must be at least 0"),
        (obj(count=2**31), "spec.count must be a valid int32"),
        (obj(count=True), "spec.count must be of type integer"),
        (obj(labels={"a": 1}), "spec.labels.a must be of type string"),
        (obj(share=1.5), "spec.share must be an integer or a string"),
        (obj(word="a\n"), "spec.word must match ^[a-z]+$"),
        (obj(when="2026-01-01"), "spec.when must be a valid date-time"),
        (obj(tags=["a", "a"]), "spec.tags has the same entry twice"),
        ({"metadata": {}, "spec": {}}, "spec.rules is required"),
        (
            obj() | {"metadata": {"labels": {"a": "b c"}}},
            "metadata.labels: a is no valid label, by its key or its value",
        ),
    ],
)
def test_an_objection_names_the_field_and_the_rule_but_not_the_value(given, objection):
    assert validation.objections(SCHEMA, given, None) == [objection]


def test_a_stored_value_may_stay_though_the_schema_now_forbids_it():
    live = obj(count=-1)
    assert validation.objections(SCHEMA, obj(count=-1, when=None), live) == []
    assert validation.objections(SCHEMA, obj(count=-2), live) == ["spec.count must be at least 0"]


def test_a_field_is_kept_if_declared_or_under_one_that_keeps_all():
    paths = ("spec.rules.mode", "spec.free.any.thing", "spec.rules.other", "status")
    assert [schemas.keeps(SCHEMA, path) for path in paths] == [True, True, False, False]
