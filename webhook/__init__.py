"""A Kubernetes admission webhook that gives pods CA bundles and identities."""

from webhook import aliases

__version__ = "0.2.0"

aliases.install()
