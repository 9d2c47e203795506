"""Serves workloads that are annotated for a cloud's own webhook. Each has its own rules, so each has a module."""

from functools import lru_cache

from webhook.inject.annotated import aws, azure, gcp
from webhook.inject.annotated.common import CloudAnnotations
from webhook.inject.candidates import Candidate
from webhook.inject.pod import Pod
from webhook.inject.wishes import Wishes

__all__ = ["CloudAnnotations", "cloud_candidates"]


def cloud_candidates(pod: Pod, wishes: Wishes, settings: CloudAnnotations) -> tuple[Candidate, ...]:
    labels = pod.labels
    return _candidates(
        wishes,
        settings,
        azure_opt_in=labels.get(azure.OPT_IN_LABEL) == "true",
        azure_proxy=azure.PROXY in wishes.pod_annotations and azure.has_proxy(pod),
        aws_opt_out=aws.OPT_OUT_LABEL in labels,
        aws_pod_identity=aws.POD_IDENTITY_LABEL in labels,
    )


@lru_cache(maxsize=1024)
def _candidates(
    wishes: Wishes,
    settings: CloudAnnotations,
    azure_opt_in: bool,
    azure_proxy: bool,
    aws_opt_out: bool,
    aws_pod_identity: bool,
) -> tuple[Candidate, ...]:
    found = (
        "azure" in settings.clouds and azure_opt_in and azure.candidate(wishes, settings, azure_proxy),
        "aws" in settings.clouds and not aws_opt_out and aws.candidate(wishes, settings, aws_pod_identity),
        "gcp" in settings.clouds and gcp.candidate(wishes),
    )
    return tuple(candidate for candidate in found if candidate)
