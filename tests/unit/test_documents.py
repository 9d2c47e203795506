"""Manifests as people save them."""

import pytest

from webhook.resources.documents import dump_documents, load_documents
from webhook.resources.text import InputError

CLEAN = "kind: Pod\nmetadata:\n  name: café\n"


def load(text):
    return load_documents(text if isinstance(text, bytes) else text.encode(), "f.yaml")


@pytest.mark.parametrize(
    "saved",
    [
        CLEAN.encode("utf-8-sig"),
        CLEAN.encode("utf-16"),
        CLEAN.replace("\n", "\r\n"),
        CLEAN.rstrip(),
        f"# comment\n---\n{CLEAN}---\n# nothing\n---\n",
        '{\n\t"kind": "Pod",\n\t"metadata": {"name": "caf\\u00e9"}\n}',
        '{"kind": "Pod", "metadata": {"name": "café"}}'.encode("utf-8-sig"),
        "{kind: Pod, metadata: {name: café}}",
    ],
)
def test_the_same_document(saved):
    assert load(saved) == [{"kind": "Pod", "metadata": {"name": "café"}}]


@pytest.mark.parametrize("between", ["", "\n", "\n---\n"])
def test_several_json_documents(between):
    assert load(between.join(['{"a": 1}', '{"b": 2}'])) == [{"a": 1}, {"b": 2}]


def test_joined_files_may_each_have_a_bom():
    assert load(b"---\n".join([CLEAN.encode("utf-8-sig")] * 2)) == load(CLEAN) * 2


def test_a_key_may_override_a_merged_one():
    assert load("a: &a {x: 1, z: 1}\nb: &b {<<: *a, x: 2}\nc: {<<: *b}")[0]["c"] == {"x": 2, "z": 1}


@pytest.mark.parametrize(
    "text", ["y", "no", "0o17", "0440", "1e3", "2024-01-02", "12:30", "", "null", "a\nb\n", " a", "\x1b", "<<"]
)
def test_text_is_still_text_once_written(text):
    assert load(dump_documents([{"value": text}])) == [{"value": text}]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: 1\nb: [\n", "f.yaml, line 3: did not find expected node content."),
        ("a:\n\tb: 1\n", "f.yaml, line 2: found character that cannot start any token. Look for a tab there."),
        ("a: 1\nb: 2\na: 3\n", 'f.yaml, line 3: "a" is given twice.'),
        ("a: 1\npassword: !Hunter2\n", "f.yaml, line 2: a value that starts with ! needs quotes."),
        ('{"a": 1, "a": 2}', 'f.yaml: "a" is given twice.'),
        (CLEAN.encode("latin-1"), "f.yaml, line 3: this is not UTF-8. Save the file as UTF-8."),
        ("a: 1\n---\njust words\n", "f.yaml, document 2: this is not a Kubernetes object."),
        ("a: " + "[" * 101 + "]" * 101, "f.yaml is nested more than 100 deep."),
        ('{"a": ' + "[" * 10**5, "f.yaml is nested more than 100 deep."),
        ("a: &a [*a]", "f.yaml: it expands to more than 2,000,000 values."),
        (
            "a0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(40)),
            "f.yaml: it expands to more than 2,000,000 values.",
        ),
        ("#" * (32 * 2**20 + 1), "f.yaml is larger than 32 MiB."),
    ],
    ids=range(12),
)
def test_what_cannot_be_read_is_refused_with_the_cause(text, message):
    with pytest.raises(InputError) as error:
        load(text)
    assert str(error.value) == message
