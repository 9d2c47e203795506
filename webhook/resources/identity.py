"""The spec of Identity and ClusterIdentity."""

from typing import Annotated

from webhook.resources.certificate import Certificate
from webhook.resources.clouds import AWS, GCP, Azure
from webhook.resources.common import Spec
from webhook.resources.fields import ATOMIC, Audience, Model, TokenLife, about
from webhook.resources.rules import exactly_one

IDENTITY_TYPES = ("certificate", "azure", "aws", "gcp", "token")


class Token(Model, frozen=True, kw_only=True):
    """A ServiceAccount token for one audience. Sets IDENTITY_TOKEN_FILE."""

    audience: Audience
    expiration_seconds: Annotated[TokenLife, about("Default: 3600.")] = 3600


class IdentitySpec(Spec, frozen=True, kw_only=True):
    """An identity for pods, of exactly one type."""

    certificate: Certificate | None = None
    azure: Annotated[Azure | None, ATOMIC] = None
    aws: AWS | None = None
    gcp: GCP | None = None
    token: Token | None = None

    rules = (*Spec.rules, exactly_one(*IDENTITY_TYPES))

    @property
    def type(self) -> str:
        return next(name for name in IDENTITY_TYPES if getattr(self, name) is not None)

    @property
    def needs_pod_certificates(self) -> bool:
        return self.certificate is not None and self.certificate.pod_certificate is not None

    @property
    def needed_secret(self) -> tuple[str, frozenset[str]] | None:
        """The name of the Secret that it refers to, and the keys that it uses."""
        if self.certificate and self.certificate.secret:
            return self.certificate.secret.name, frozenset(self.certificate.secret.keys_by_file.values())
        if self.azure and self.azure.secret:
            return self.azure.secret.name, frozenset(self.azure.keys_by_role.values())
        return None
