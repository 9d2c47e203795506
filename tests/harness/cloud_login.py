"""An application that logs in with a cloud SDK's default credential, and prints what it got.

Usage: python -m tests.harness.cloud_login azure|aws|gcp PORT. It can reach only that port of 127.0.0.1.
"""

import sys

from tests.harness.loopback_guard import confine


def azure():
    from azure.identity import DefaultAzureCredential

    # Otherwise the SDK asks Microsoft about an authority that it does not know.
    credential = DefaultAzureCredential(disable_instance_discovery=True)
    return credential.get_token("https://management.azure.com/.default").token


def aws():
    import boto3

    return boto3.Session().get_credentials().get_frozen_credentials().token


def gcp():
    import google.auth
    from google.auth.transport.requests import Request

    # Scopes come afterwards: given them, default() asks Google for the project's ID.
    credentials = google.auth.default()[0].with_scopes(["https://www.googleapis.com/auth/cloud-platform"])
    credentials.refresh(Request())
    return credentials.token


if __name__ == "__main__":
    cloud, port = sys.argv[1:]
    confine(int(port))
    print({"azure": azure, "aws": aws, "gcp": gcp}[cloud]())
