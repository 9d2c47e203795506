"""Options that several commands share."""

import logging
from pathlib import Path
from typing import Annotated, Literal

import typer

from webhook.inject.annotated.common import CLOUDS, CloudAnnotations
from webhook.resources.clouds import AzureCloud

log = logging.getLogger(__name__)

Kubeconfig = Annotated[Path | None, typer.Option(metavar="FILE", help="The kubeconfig. Default: as for kubectl.")]
Context = Annotated[str | None, typer.Option(metavar="NAME", help="The kubeconfig's context to use.")]
Namespace = Annotated[str | None, typer.Option("--namespace", "-n", metavar="NS", help="Default: the context's.")]
AllNamespaces = Annotated[bool, typer.Option("--all-namespaces", "-A", help="Look at every namespace.")]
Config = Annotated[
    list[Path] | None,
    typer.Option(metavar="PATH", help="Read resources from this file or directory, and use no cluster. Repeatable."),
]
Report = Annotated[Literal["text", "json"], typer.Option("--output", "-o", help="How to print the result.")]

Clouds = Annotated[
    str | None,
    typer.Option(metavar=",".join(CLOUDS), help="Honour the annotations of these clouds' own webhooks."),
]
AwsRegion = Annotated[str | None, typer.Option(metavar="REGION", help="For AWS annotations: the region to set.")]
AwsRegional = Annotated[
    bool, typer.Option("--aws-sts-regional-endpoint", help="For AWS annotations: use the regional STS endpoint.")
]
AzureTenant = Annotated[str | None, typer.Option(metavar="ID", help="For Azure annotations: the default tenant.")]
AzureEnvironment = Annotated[AzureCloud, typer.Option(help="For Azure annotations: the cloud.")]


def cloud_settings(
    clouds: str | None, aws_region: str | None, aws_regional: bool, azure_tenant: str | None, azure_cloud: AzureCloud
) -> CloudAnnotations | None:
    """None without --cloud-annotations, so that a command can ask the installation instead."""
    if clouds is None:
        if aws_region or aws_regional or azure_tenant or azure_cloud != "Public":
            log.warning("The --aws-* and --azure-* flags have no effect without --cloud-annotations.")
        return None
    listed = frozenset(clouds.lower().replace(",", " ").split())
    if unknown := listed.difference(CLOUDS):
        raise typer.BadParameter(
            f"{min(unknown)!r} is not one of {', '.join(CLOUDS)}.", param_hint="--cloud-annotations"
        )
    return CloudAnnotations(listed, aws_region or None, aws_regional, azure_tenant or None, azure_cloud)
