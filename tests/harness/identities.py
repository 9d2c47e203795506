"""The example identities, and what tests of identities share."""

import base64

import yaml

from tests.harness import objects
from tests.harness.programs import PROJECT

EXAMPLES = PROJECT / "manifests/examples/identities"

# As in the examples.
CLIENT = "11111111-1111-1111-1111-111111111111"
TENANT = "22222222-2222-2222-2222-222222222222"
SUBSCRIPTION = "33333333-3333-3333-3333-333333333333"
ROLE = "arn:aws:iam::111122223333:role/uploads"
PROVIDER = "projects/123456789/locations/global/workloadIdentityPools/clusters/providers/prod"
EMAIL = "exports@shop-prod.iam.gserviceaccount.com"

# What the clouds' own webhooks look for.
AZURE_LABEL = {"azure.workload.identity/use": "true"}
ACCOUNT_ANNOTATIONS = {
    "azure": {"azure.workload.identity/client-id": CLIENT, "azure.workload.identity/tenant-id": TENANT},
    "aws": {"eks.amazonaws.com/role-arn": ROLE},
    "gcp": {
        "cloud.google.com/workload-identity-provider": PROVIDER,
        "cloud.google.com/service-account-email": EMAIL,
        "cloud.google.com/injection-mode": "direct",
    },
}


def example(name, namespace):
    """An example, moved to this namespace."""
    identity = yaml.safe_load((EXAMPLES / f"{name}.yaml").read_text())
    if identity["kind"] == "Identity":
        identity["metadata"]["namespace"] = namespace
    elif identity["spec"]["namespaceSelector"]:
        identity["spec"]["namespaceSelector"] = only(namespace)
    return identity


def pod_for(identity, namespace):
    """A pod that gets the identity: by its labels if it can, otherwise by name."""
    if "podSelector" in identity["spec"]:
        return objects.pod(namespace=namespace, labels=identity["spec"]["podSelector"].get("matchLabels"))
    prefix = "cluster/" if identity["kind"] == "ClusterIdentity" else ""
    return objects.pod(namespace=namespace, annotations=asking_for(prefix + identity["metadata"]["name"]))


def asking_for(*references):
    return {"identity-webhook.io/identities": ",".join(references)}


def only(*namespaces):
    return {"matchExpressions": [{"key": "kubernetes.io/metadata.name", "operator": "In", "values": list(namespaces)}]}


def token_of(pod, container=None):
    """The one ServiceAccount token that was injected into the container."""
    volumes = objects.mounted(pod, container).values()
    sources = [source for volume in volumes for source in volume.get("projected", {}).get("sources", ())]
    (token,) = [source["serviceAccountToken"] for source in sources if "serviceAccountToken" in source]
    return token


def secret_values(secret):
    return {key: base64.b64decode(value) for key, value in secret.get("data", {}).items()}
