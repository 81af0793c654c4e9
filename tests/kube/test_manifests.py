import codecs
import io
import json

import pytest

from reconciler.kube import manifests
from reconciler.kube.manifests import BadManifest, read_folder, read_stream

A = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "a"}, "data": {"k": "é😀"}}
B = {"apiVersion": "v1", "kind": "ConfigMap", "metadata": {"name": "b"}}
A_YAML = "apiVersion: v1\nkind: ConfigMap\nmetadata:\n  name: a\ndata:\n  k: é😀\n"
B_YAML = "apiVersion: v1\nkind: ConfigMap\nmetadata: {name: b}\n"
CLEAN = f"{A_YAML}---\n{B_YAML}"
LIST = {"apiVersion": "v1", "kind": "List", "items": [A, B]}


def read(content):
    return read_stream(io.BytesIO(content.encode() if isinstance(content, str) else content), "f")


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


def test_values_are_what_kubectl_would_send():
    data = "data: {day: 2026-01-01, time: 1:30, sign: =, 80: x, on: y, n: 0x10, <<: {merged: 1}}"
    assert read(B_YAML + data)[0].body["data"] == {
        "day": "2026-01-01",
        "time": "1:30",
        "sign": "=",
        "80": "x",
        "true": "y",
        "n": 16,
        "merged": 1,
    }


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
        (B_YAML + "x: !!python/name:os.system ''", "f:4: could not determine a constructor"),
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
        read_stream(stream, "f")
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
