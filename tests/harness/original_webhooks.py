"""What the clouds' own webhooks do to a pod whose ServiceAccount has ACCOUNT_ANNOTATIONS. Each edits it in place."""

import json

from tests.harness import objects
from tests.harness.identities import CLIENT, EMAIL, PROVIDER, ROLE, TENANT

GCP_TOKENS = "/var/run/secrets/sts.googleapis.com/serviceaccount"
GCP_ANNOTATION = "cloud.google.com/external-credentials-json"


def azure_1_5(pod):
    _azure(pod, "azure-identity-token", "/var/run/secrets/azure/tokens", "azure-identity-token", _keep)


def azure_1_6(pod):
    name = "azure-workload-identity-reserved-" + "0" * 30
    _azure(pod, name, "/var/run/secrets/azure/wi", "token/azure-identity-token", _overwrite)


def _azure(pod, name, directory, file, put):
    put(pod["spec"], "volumes", _token(name, "api://AzureADTokenExchange", 3600, file))
    variables = {
        "AZURE_CLIENT_ID": CLIENT,
        "AZURE_TENANT_ID": TENANT,
        "AZURE_FEDERATED_TOKEN_FILE": f"{directory}/{file}",
        "AZURE_AUTHORITY_HOST": "https://login.microsoftonline.com/",
    }
    for container in _containers(pod):
        put(container, "volumeMounts", _mount(name, directory))
        for variable, value in variables.items():
            _keep(container, "env", {"name": variable, "value": value})


def aws(pod):
    directory = "/var/run/secrets/eks.amazonaws.com/serviceaccount"
    group = {"AWS_ROLE_ARN": ROLE, "AWS_WEB_IDENTITY_TOKEN_FILE": f"{directory}/token"}
    _eks(pod, _token("aws-iam-token", "sts.amazonaws.com", 86400, "token"), directory, group)


def aws_pod_identity(pod):
    name, directory = "eks-pod-identity-token", "/var/run/secrets/pods.eks.amazonaws.com/serviceaccount"
    group = {
        "AWS_CONTAINER_CREDENTIALS_FULL_URI": "http://agent.invalid/v1/credentials",
        "AWS_CONTAINER_AUTHORIZATION_TOKEN_FILE": f"{directory}/{name}",
    }
    _eks(pod, _token(name, "pods.eks.amazonaws.com", 86400, name), directory, group)
    pod["metadata"].setdefault("labels", {})["eks.amazonaws.com/pod-identity"] = "enabled"


def _eks(pod, volume, directory, group):
    _keep(pod["spec"], "volumes", volume, first=True)
    for container in _containers(pod):
        _keep(container, "volumeMounts", _mount(volume["name"], directory))
        if not any(variable["name"] in group for variable in container.setdefault("env", [])):
            container["env"] += [{"name": name, "value": value} for name, value in group.items()]


def gcp_direct(pod):
    pod["metadata"].setdefault("annotations", {})[GCP_ANNOTATION] = GCP_CONFIGURATION
    field = {"apiVersion": "v1", "fieldPath": f"metadata.annotations['{GCP_ANNOTATION}']"}
    source = {"defaultMode": 0o440, "items": [{"path": "federation.json", "fieldRef": field}]}
    _gcp(pod, {"name": "external-credential-config", "downwardAPI": source}, "/var/run/secrets/workload-identity")


def gcp_gcloud(pod):
    directory = "/var/run/secrets/gcloud/config"
    _gcp(pod, {"name": "gcloud-config", "emptyDir": {}}, directory, CLOUDSDK_CONFIG=directory)
    mounts = [_mount("gcp-iam-token", GCP_TOKENS), {"name": "gcloud-config", "mountPath": directory}]
    _keep(pod["spec"], "initContainers", objects.container("gcloud-setup", volumeMounts=mounts), first=True)


def _gcp(pod, volume, directory, **variables):
    token = _token("gcp-iam-token", "sts.googleapis.com", 86400, "token")
    token["projected"]["defaultMode"] = 0o440
    for each in (token, volume):
        _overwrite(pod["spec"], "volumes", each)
    for container in _containers(pod):
        _overwrite(container, "volumeMounts", _mount("gcp-iam-token", GCP_TOKENS))
        _overwrite(container, "volumeMounts", _mount(volume["name"], directory))
        for name, value in {"GOOGLE_APPLICATION_CREDENTIALS": f"{directory}/federation.json", **variables}.items():
            _overwrite(container, "env", {"name": name, "value": value})
        _keep(container, "env", {"name": "CLOUDSDK_COMPUTE_REGION"})
        _keep(container, "env", {"name": "CLOUDSDK_CORE_PROJECT", "value": "shop-prod"})


GCP_CONFIGURATION = json.dumps(
    {
        "type": "external_account",
        "audience": f"//iam.googleapis.com/{PROVIDER}",
        "subject_token_type": "urn:ietf:params:oauth:token-type:jwt",
        "token_url": "https://sts.googleapis.com/v1/token",
        "service_account_impersonation_url": (
            f"https://iamcredentials.googleapis.com/v1/projects/-/serviceAccounts/{EMAIL}:generateAccessToken"
        ),
        "credential_source": {"file": f"{GCP_TOKENS}/token", "format": {"type": "text"}},
    },
    separators=(",", ":"),
)


def _containers(pod):
    return [*pod["spec"].get("initContainers", ()), *pod["spec"]["containers"]]


def _token(name, audience, seconds, path):
    token = {"audience": audience, "expirationSeconds": seconds, "path": path}
    return {"name": name, "projected": {"sources": [{"serviceAccountToken": token}]}}


def _mount(name, directory):
    return {"name": name, "mountPath": directory, "readOnly": True}


def _keep(holder, field, entry, first=False):
    entries = holder.setdefault(field, [])
    if all(each["name"] != entry["name"] for each in entries):
        entries.insert(0 if first else len(entries), entry)


def _overwrite(holder, field, entry):
    _keep(holder, field, entry)
    holder[field] = [entry if each["name"] == entry["name"] else each for each in holder[field]]
