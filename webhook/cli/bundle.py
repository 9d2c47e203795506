"""`bundle`: checks and merges CA files with the controller's own reader."""

import re
import sys
from collections.abc import Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Annotated, Any, Literal

import typer

from webhook.cli.output import warn, write
from webhook.cli.screen import columns, show, text
from webhook.cli.sources import read_input
from webhook.pki.certificate import Certificate, to_pem
from webhook.pki.contents import LARGEST_BUNDLE, Contents, public_roots
from webhook.pki.read import LARGEST_CA_FILE, read_certificates
from webhook.resources import names
from webhook.resources.documents import dump_documents
from webhook.resources.fields import DNS_NAME
from webhook.resources.kinds import CLUSTER_CA_BUNDLE
from webhook.resources.text import InputError, did_you_mean, quote, some
from webhook.state.files import read_documents


def bundle(
    files: Annotated[
        list[Path] | None, typer.Argument(metavar="[FILE]...", help="PEM, DER or PKCS#7; - is standard input.")
    ] = None,
    clouds_yaml: Annotated[
        Path | None, typer.Option(metavar="FILE", help="Add the cacert of a cloud in this OpenStack clouds.yaml.")
    ] = None,
    cloud: Annotated[
        str | None, typer.Option(metavar="NAME", envvar="OS_CLOUD", help="Which cloud, if it has several.")
    ] = None,
    output: Annotated[
        Literal["pem", "table", "manifest"], typer.Option("--output", "-o", help="manifest is a ClusterCABundle.")
    ] = "pem",
    with_public_roots: Annotated[
        bool, typer.Option("--public-roots", help="For pem and table: add Mozilla's.")
    ] = False,
    name: Annotated[str, typer.Option(help="For manifest: the object's name.")] = "ca",
) -> None:
    """Check and merge CA files as the controller would."""
    if not re.fullmatch(DNS_NAME, name):
        raise typer.BadParameter("must be a name in lower case, such as corp-ca.", param_hint="--name")
    paths = [*(files or ()), *([_cacert(clouds_yaml, cloud)] if clouds_yaml else [])]
    if not paths and sys.stdin.isatty():
        raise typer.BadParameter("name a CA file, or - for standard input, or give --clouds-yaml.")
    certificates = _read_all(paths or [Path("-")])
    if with_public_roots and output != "manifest":
        certificates |= public_roots()
    published = certificates | public_roots() if output == "manifest" else certificates
    if size := Contents(published, "ca.crt", java=False).excess:
        warn(f"This bundle would take {size} bytes; a ConfigMap holds {LARGEST_BUNDLE}.")
    match output:
        case "pem":
            write(to_pem(certificates).decode())
        case "table":
            _show_table(sorted(certificates, key=lambda each: (each.subject, each.not_after, each.fingerprint)))
        case "manifest":
            write(dump_documents([_manifest(name, certificates)]))


def _read_all(paths: Sequence[Path]) -> frozenset[Certificate]:
    found: dict[Certificate, str] = {}
    problems = []
    for path in paths:
        try:
            data, name = read_input(path, LARGEST_CA_FILE)
            try:
                found |= {each: name for each in read_certificates(data) if each not in found}
            except InputError as error:
                problems.append(f"{name} {error}")
        except InputError as error:
            problems.append(str(error))
    if problems:
        raise InputError("\n".join(problems))
    now = datetime.now(UTC)
    for certificate, name in found.items():
        for concern in certificate.concerns(now):
            warn(f"{name}: {quote(certificate.subject)} {concern}.")
    return frozenset(found)


def _cacert(clouds_yaml: Path, cloud: str | None) -> Path:
    clouds: Any = next((document.get("clouds") for document in read_documents(clouds_yaml)), None)
    if not isinstance(clouds, dict) or not clouds:
        raise InputError(f'{clouds_yaml} has no "clouds".')
    if cloud is None and len(clouds) == 1:
        (cloud,) = clouds
    if cloud is None:
        raise InputError(f"{clouds_yaml} has several clouds. Choose with --cloud: {some(map(quote, clouds), 10)}.")
    if cloud not in clouds:
        hint = did_you_mean(cloud, clouds) or f" It has {some(map(quote, clouds), 10)}."
        raise InputError(f"{clouds_yaml} has no cloud {quote(cloud)}.{hint}")
    cacert = clouds[cloud].get("cacert") if isinstance(clouds[cloud], dict) else None
    if not isinstance(cacert, str) or not cacert or "\n" in cacert:
        raise InputError(f"Cloud {quote(cloud)} in {clouds_yaml} has no cacert that is the path of a file.")
    # OpenStack's clients take a relative path from the working directory, but people mean the file beside this one.
    path = Path(cacert).expanduser()
    return beside if (beside := clouds_yaml.parent / path).exists() else path


def _show_table(certificates: Sequence[Certificate]) -> None:
    """A record for each, since a fingerprint alone takes most of a terminal's width."""
    now = datetime.now(UTC)
    for index, certificate in enumerate(certificates):
        concerns = "; ".join(certificate.concerns(now))
        rows = [
            ("Subject", text(certificate.subject, "bold")),
            ("Issuer", text(certificate.issuer)),
            ("Expires", text(f"{certificate.not_after:%Y-%m-%d %H:%M} UTC")),
            ("SHA-256", text(certificate.fingerprint)),
            *([("Note", text(concerns, "yellow"))] if concerns else []),
        ]
        show(*([""] if index else []), columns(*[(text(label, "dim"), value) for label, value in rows]))


def _manifest(name: str, certificates: frozenset[Certificate]) -> dict[str, Any]:
    sources = [{"inline": to_pem(certificates).decode()}]
    return {
        "apiVersion": names.API_VERSION,
        "kind": CLUSTER_CA_BUNDLE.name,
        "metadata": {"name": name},
        "spec": {"usage": "Trust", "namespaceSelector": {}, "podSelector": {}, "sources": sources},
    }
