"""kubectl is the authority on what a scalar means."""

import json

from webhook.resources.documents import dump_documents, load_documents

SCALARS = """
    0440 0o440 0x1F 0b11 089 0 -0 +1 1_000 1. 1.5 1.10 .5 1e3 1E+3 1e 1.2.3 0x 0o8 _1 12:30 190:20:30 2024-01-02
    2024-01-02T03:04:05Z y Y n yes No on OFF true True tRue ~ null NULL nUll = 1-2 123456789012 "0440" 'y' 8080/TCP
    123e123 12e0045 1e999
""".split()  # noqa: SIM905


def test_scalars_are_read_and_written_as_kubectl_reads_them(shared_installation):
    def by_kubectl(text):
        arguments = ["label", "--local", "--filename=-", "--output=json", "read=yes"]
        return json.loads(shared_installation.kubectl(*arguments, input=text).stdout)["values"]

    head = "apiVersion: example.com/v1\nkind: Sample\nmetadata: {name: sample}\nvalues:\n"
    manifest = head + "".join(f"  - {scalar}\n" for scalar in SCALARS)
    (ours,) = load_documents(manifest.encode(), "sample")

    assert dict(zip(SCALARS, map(repr, ours["values"]), strict=True)) == dict(
        zip(SCALARS, map(repr, by_kubectl(manifest)), strict=True)
    )
    texts = [*SCALARS, "1e_3", "+_1", "0b-1", "0_x1F", "1_._5"]
    assert by_kubectl(dump_documents([ours | {"values": texts}])) == texts

    merges = head + "  - &base {a: base, b: base}\n  - {a: above, c: above, <<: *base, b: below}\n"
    assert load_documents(merges.encode(), "sample")[0]["values"] == by_kubectl(merges)
