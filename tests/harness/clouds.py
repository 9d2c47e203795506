"""The three clouds' token endpoints on loopback, and their real SDKs pointed at them."""

import json
import secrets
import sys
import time
from pathlib import Path
from urllib.parse import urlsplit

import jwt

from tests.harness.control_plane import ISSUER
from tests.harness.processes import run
from tests.harness.programs import PROJECT
from tests.harness.stand_in import StandIn

_FAR_AWAY = "2100-01-01T00:00:00Z"
_ASSUMED_ROLE = f"""<AssumeRoleWithWebIdentityResponse><AssumeRoleWithWebIdentityResult><Credentials>
<AccessKeyId>id</AccessKeyId><SecretAccessKey>key</SecretAccessKey><SessionToken>{{}}</SessionToken>
<Expiration>{_FAR_AWAY}</Expiration>
</Credentials></AssumeRoleWithWebIdentityResult></AssumeRoleWithWebIdentityResponse>"""


class Denied(Exception):
    pass


class Clouds(StandIn):
    """Trusts one cluster's tokens, one client secret and one client certificate."""

    def __init__(self, directory, cluster_key_pem):
        super().__init__(directory, self._answer)
        self._cluster_key = cluster_key_pem
        self.client_secret = secrets.token_urlsafe()
        self.client_certificate = self.authority.issue("application", rsa=True)
        self.issued = {}  # by token: whom it is for
        self.denials = []

    def log_in(self, cloud, container):
        """Runs the SDK with the container's variables and files. Returns the finished process."""
        if cloud == "gcp":
            self._redirect(Path(container.env["GOOGLE_APPLICATION_CREDENTIALS"]), container)
        env = container.env | self._endpoints() | {"HOME": str(container.root), "PYTHONPATH": str(PROJECT)}
        return run([sys.executable, "-m", "tests.harness.cloud_login", cloud, self.port], env=env, check=False)

    def _endpoints(self):
        return {
            "AZURE_AUTHORITY_HOST": self.url,
            "AZURE_POD_IDENTITY_AUTHORITY_HOST": self.url,
            "AWS_ENDPOINT_URL_STS": f"{self.url}/aws",
            "AWS_EC2_METADATA_DISABLED": "true",
            "NO_GCE_CHECK": "true",
        }

    def _redirect(self, file, container):
        """Google's SDK takes its endpoints from the file, and from no variable."""
        config = json.loads(file.read_text())
        for key in config.keys() & {"token_url", "service_account_impersonation_url"}:
            url = urlsplit(config[key])
            config[key] = f"{self.url}/{url.netloc}{url.path}"
        config["credential_source"]["file"] = container.outside(config["credential_source"]["file"])
        file.write_text(json.dumps(config))

    def _answer(self, request):
        try:
            return 200, self._route(request)
        except (Denied, jwt.InvalidTokenError) as error:
            self.denials.append(str(error))
            return 400, {"error": "invalid_grant", "error_description": str(error)}

    def _route(self, request):
        match request.path.strip("/").split("/"):
            case ["metadata", "identity", "oauth2", "token"]:
                return self._managed_identity(request)
            case [tenant, "v2.0", ".well-known", "openid-configuration"]:
                return self._entra_endpoints(tenant)
            case [tenant, "oauth2", "v2.0", "token"]:
                return self._entra_token(tenant, request.form)
            case ["aws"]:
                subject = self._subject(request.form["WebIdentityToken"], "sts.amazonaws.com")
                return _ASSUMED_ROLE.format(self._issue(role=request.form["RoleArn"], subject=subject))
            case ["sts.googleapis.com", "v1", "token"]:
                subject = self._subject(request.form["subject_token"], "sts.googleapis.com")
                return self._bearer(provider=request.form["audience"], subject=subject)
            case ["iamcredentials.googleapis.com", "v1", "projects", "-", "serviceAccounts", action]:
                return self._impersonate(request, action.removesuffix(":generateAccessToken"))
        raise Denied(f"No endpoint {request.path}")

    def _managed_identity(self, request):
        if request.headers["Metadata"] != "true":
            raise Denied("No Metadata header")  # which is also how the SDK probes for the service
        reply = self._bearer(managed=request.query.get("client_id", "system"))
        return reply | {"resource": request.query["resource"], "expires_on": int(time.time()) + 3600}

    def _entra_endpoints(self, tenant):
        base = f"{self.url}/{tenant}"
        return {
            "issuer": f"{base}/v2.0",
            "authorization_endpoint": f"{base}/oauth2/v2.0/authorize",
            "token_endpoint": f"{base}/oauth2/v2.0/token",
        }

    def _entra_token(self, tenant, form):
        who = {"tenant": tenant, "client": form["client_id"]}
        if "client_secret" in form:
            if form["client_secret"] != self.client_secret:
                raise Denied("Wrong client secret")
            return self._bearer(**who, proof="secret")
        assertion = form["client_assertion"]
        if jwt.get_unverified_header(assertion).keys().isdisjoint(("x5t", "x5t#S256")):
            return self._bearer(**who, subject=self._subject(assertion, "api://AzureADTokenExchange"))
        key, audience = self.client_certificate.key.public_key(), self._entra_endpoints(tenant)["token_endpoint"]
        jwt.decode(assertion, key, ["RS256", "PS256"], audience=audience, issuer=form["client_id"], leeway=60)
        return self._bearer(**who, proof="certificate")

    def _impersonate(self, request, email):
        federated = self.issued.get(request.headers["Authorization"].removeprefix("Bearer "))
        if federated is None:
            raise Denied("Not a token of ours")
        return {"accessToken": self._issue(**federated, impersonates=email), "expireTime": _FAR_AWAY}

    def _subject(self, token, audience):
        return jwt.decode(token, self._cluster_key, ["RS256"], audience=audience, issuer=ISSUER)["sub"]

    def _bearer(self, **holder):
        return {"access_token": self._issue(**holder), "token_type": "Bearer", "expires_in": 3600}

    def _issue(self, **holder):
        token = secrets.token_hex()
        self.issued[token] = holder
        return token
