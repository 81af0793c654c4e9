import codecs
import io
import json
import random

import pytest

from fakes.cluster.control_plane import kubectl
from reconciler.kube import manifests
from reconciler.kube.manifests import BadManifest, in_stream, read_folder

A = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"k": "é😀"}}
B = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "b"}}
A_YAML = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\ndata:\n  k: é😀\n"
B_YAML = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: b}\n"
CLEAN = f"{A_YAML}---\n{B_YAML}"
LIST = {"apiVersion": "v1", "kind": "List", "items": [A, B]}


def read(content):
    data = content.encode() if isinstance(content, str) else content
    return list(in_stream(io.BytesIO(data), "f"))


@pytest.mark.parametrize(
    "content",
    [
        CLEAN,
        CLEAN.replace("\n", "\r\n"),
        codecs.BOM_UTF8 + CLEAN.encode(),
        CLEAN.encode("utf-16"),
        f"---\n# Source: chart\n---\n{A_YAML}...\n---\n\n---\n{B_YAML}---\n",
        json.dumps(LIST, indent="\t"),
        codecs.BOM_UTF8 + json.dumps(LIST).encode(),
        json.dumps(A) + "\n" + json.dumps(B),
        json.dumps(A) + "\n---\n" + json.dumps(B),
        json.dumps(LIST | {"kind": "ConfigMapList", "items": [A, {"metadata": {"name": "b"}}]}),
        "apiVersion: v1\nkind: List\nitems:\n- &a {apiVersion: v1, kind: ConfigMap, "
        "metadata: {name: a}, data: {k: é😀}}\n- " + json.dumps(B),
    ],
)
def test_every_way_of_saving_gives_the_same_objects(content):
    assert [manifest.body for manifest in read(content)] == [A, B]


SPELLINGS = """
    y Y yes Yes YES yEs n N no No NO on On ON oN off Off OFF true True TRUE tRue false False FALSE
    ~ null Null NULL nUll 0 -0 +1 007 089 0o17 0O17 0o8 0x1F 0X1f -0x1f 0b101 -0b11 0b-11 0b2 1_000
    _1 1_ 0_7 1e5 1E5 1e+5 1e-2 1e 1.0 1. .5 -.5 +.5 . .. .5_0 ._5 .5e1 1.5.2 1.10 1e400 1e21
    9223372036854775807 -9223372036854775809 0xFFFFFFFFFFFFFFFFF 1:30 12:30:45 2026-01-01 = 10% 1Gi
    2026-01-01T10:00:00Z +inf NaN 1_0.5 0.1 100000.0 1234567.0 0.00001 <<
""".split()  # noqa: SIM905
TAGGED = ["!!str 1", "!!int '5'", "!!float 1", "!!bool 'y'", "!!binary aGk=", "!mine 5", "! 5"]
MERGES = ["{a: 1, <<: {a: 2, b: 2}, b: 3}", "{<<: [{a: 1}, {a: 2}]}", "{'<<': 1}", "{a: 1, a: 2}"]


def as_kubectl_reads(text):
    flags = ("--local", "-o", "json", "-f", "-")
    return json.loads(kubectl("label", "a=b", *flags, stdin=text))


def generated(count):
    chosen = random.Random(1)
    words = (
        "".join(chosen.choices("0011789_..eE+-xob", k=chosen.randint(2, 6))) for _ in range(count)
    )
    return [word for word in words if word.strip("-.")]


def test_values_and_keys_are_what_the_real_kubectl_makes_of_them():
    words = [*SPELLINGS, *generated(3000)]
    keys = [word for word in words if usable_as_key(word)]
    text = B_YAML + "values:\n" + "".join(f"- {word}\n" for word in [*words, *TAGGED, *MERGES])
    text += "keys:\n" + "".join(f"- {word}: 1\n" for word in keys)
    ours, real = read(text)[0].body, as_kubectl_reads(text)
    for part, given in (("values", [*words, *TAGGED, *MERGES]), ("keys", keys)):
        pairs = zip(given, ours[part], real[part], strict=True)
        assert [each for each in pairs if not alike(*each[1:])] == []
    assert len(keys) > 2500


@pytest.mark.parametrize("style", ["|", "|-", "|+", ">"])
@pytest.mark.parametrize("end", ["", "\n", "\n\n", "\r\n", "\n  ", "\n    "])
def test_a_block_scalar_that_ends_the_file_is_what_kubectl_reads(style, end):
    text = f"{B_YAML}data:\n  k: {style}\n    token: one{end}"
    assert read(text)[0].body["data"] == as_kubectl_reads(text)["data"]


def usable_as_key(word):
    try:
        return bool(read(f"{B_YAML}x:\n  {word}: 1"))
    except BadManifest:
        return False


def alike(ours, real):
    if isinstance(ours, float | int) and abs(ours) > 2**53:
        return float(ours) == float(real)
    return (type(ours), ours) == (type(real), real)


@pytest.mark.parametrize("value", [".inf", "-.INF", ".NaN", "{~: 1}", "{<<: 1}", "!!int x"])
def test_what_kubectl_cannot_send_is_refused(value):
    with pytest.raises(RuntimeError):
        as_kubectl_reads(f"{B_YAML}x: {value}")
    with pytest.raises(BadManifest, match="f:4: "):
        read(f"{B_YAML}x: {value}")


def laughs(levels):
    lines = [f"l{n}: &l{n} [{', '.join([f'*l{n - 1}'] * 10)}]" for n in range(1, levels)]
    return "\n".join(["l0: &l0 []", *lines])


@pytest.mark.parametrize(
    ("content", "error"),
    [
        (CLEAN + "data:\n\tk: hunter2\n", "f:12: found character"),
        (CLEAN + "data: [hunter2\n", "f:12: did not find expected"),
        (A_YAML + "---\nkind: Pod\n", "f:8: the object has no apiVersion"),
        (A_YAML + "---\nhunter2\n", "f:8: expected an object"),
        ("apiVersion: v1\nkind: List\nitems:\n- " + json.dumps(B) + "\n- 5\n", "f:5: expected an"),
        (B_YAML.replace("name: b", "name: 5"), "f:1: metadata.name is not text"),
        ('{"kind": "Pod",\n "a": hunter2}', "f:2: Expecting value"),
        (B_YAML.encode() + b"x: \xe9\n", "f:4: not utf-8 text"),
        (B_YAML + "x: \x01", "f:4: control characters"),
        (B_YAML + "x: !!int hunter2", "f:4: a value tagged !!int is not one"),
        (B_YAML.replace("name: b", "name: n"), "f:1: metadata.name is not text"),
        ('{"a": [' + "1," * 5_000_000 + "1]}", "f:1: over the limit of 5,000,000 values"),
        ('{"a": "' + "{}" * 9 + '", "b": [' + "1," * 5_000_000 + "1]}", "f:1: over the limit"),
        (B_YAML + "x: &x [*x]", "f:4: an alias has no finished anchor"),
        (laughs(12), "f:8: over the limit of 5,000,000 values"),
        ("[" * 500 + "]" * 500, "f:1: nested deeper than 100"),
        ('{"a":' + "[" * 100_000, "f:1: a value is too deep"),
        ("\n".join(f"l{n + 1}: &l{n + 1} [{f'*l{n}' if n else ''}]" for n in range(200)), "deeper"),
    ],
    ids=lambda value: str(value)[-25:],
)
def test_a_broken_file_names_the_line_and_the_cause_and_quotes_nothing(content, error):
    with pytest.raises(BadManifest) as raised:
        read(content)
    assert error in str(raised.value)
    assert "hunter2" not in str(raised.value)


def test_reading_stops_at_the_size_limit():
    stream = io.BytesIO(b"#" * (manifests.MAX_BYTES + 1000))
    with pytest.raises(BadManifest, match="f: larger than the limit of 64 MiB"):
        list(in_stream(stream, "f"))
    assert stream.tell() == manifests.MAX_BYTES + 1


def test_a_folder_is_read_like_a_mounted_config_map(tmp_path):
    (tmp_path / "..data").mkdir()
    (tmp_path / "..data" / "a.yml").write_text(A_YAML)
    (tmp_path / "a.yml").symlink_to("..data/a.yml")
    (tmp_path / "b.json").write_text(json.dumps(B))
    (tmp_path / "README.md").write_text("[")
    assert [manifest.body for manifest in read_folder(tmp_path)] == [A, B]
    (tmp_path / "c.yaml").symlink_to("nowhere")
    with pytest.raises(BadManifest, match=r"c\.yaml: No such file"):
        read_folder(tmp_path)
