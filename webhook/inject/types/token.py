"""A ServiceAccount token for one audience, which kubelet keeps fresh."""

from webhook.inject.injection import (
    File,
    Injection,
    Mount,
    Setting,
    Variable,
    Volume,
    projected_source,
    token_projection,
)
from webhook.resources.common import MOUNT_ROOT
from webhook.resources.identity import Token


def describe(token: Token, setting: Setting) -> Injection:
    file = File(setting.directory(f"{MOUNT_ROOT}/token"), "token")
    source = projected_source(token_projection(token.audience, token.expiration_seconds, file.name))
    return Injection(
        mounts=[Mount(Volume(setting.generated_name, source), file.directory)],
        env=[Variable("IDENTITY_TOKEN_FILE", file)],
    )
