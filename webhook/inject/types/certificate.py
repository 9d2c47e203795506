"""A certificate and its key. We only mount them: nothing here issues or reads a key."""

from webhook.inject.injection import (
    File,
    Injection,
    Mount,
    Setting,
    Variable,
    Volume,
    private_mode,
    projected_source,
    secret_source,
)
from webhook.resources.certificate import Certificate, CertificateFiles
from webhook.resources.common import MOUNT_ROOT
from webhook.resources.core import Json


def describe(certificate: Certificate, setting: Setting) -> Injection:
    directory = setting.directory(f"{MOUNT_ROOT}/certificate")
    source, files = _source(certificate, setting)
    names = {"IDENTITY_CERT": files.cert_file, "IDENTITY_KEY": files.key_file, "CA_BUNDLE": files.ca_file}
    return Injection(
        mounts=[Mount(Volume(setting.generated_name, source), directory)],
        env=[Variable(variable, File(directory, name)) for variable, name in names.items() if name],
    )


def _source(certificate: Certificate, setting: Setting) -> tuple[Json, CertificateFiles]:
    if secret := certificate.secret:
        mode = private_mode(setting) if certificate.file_mode is None else certificate.file_mode
        source = secret_source(setting.secret_name(secret.name), secret.keys_by_file, mode)
        return source, CertificateFiles(ca_file="ca.crt" if secret.ca_key else None)
    if host := certificate.host_path:
        return {"hostPath": {"path": host.path, "type": "Directory"}}, host
    if csi := certificate.csi:
        attributes = {"volumeAttributes": csi.volume_attributes} if csi.volume_attributes else {}
        return {"csi": {"driver": csi.driver, "readOnly": True, **attributes}}, csi
    assert certificate.pod_certificate
    files = CertificateFiles()
    request = {
        "signerName": certificate.pod_certificate.signer_name,
        "keyType": certificate.pod_certificate.key_type,
        "maxExpirationSeconds": 86400,  # the API's default
        "keyPath": files.key_file,
        "certificateChainPath": files.cert_file,
    }
    return projected_source({"podCertificate": request}), files
