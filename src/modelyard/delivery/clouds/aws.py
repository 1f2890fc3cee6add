"""Signature Version 4, with the credentials that the AWS CLI would use."""

import hashlib
from functools import partial
from typing import Any

from botocore.auth import SigV4Auth
from botocore.awsrequest import AWSRequest
from botocore.credentials import RefreshableCredentials
from botocore.session import Session

from modelyard.config.identity import CloudIdentity
from modelyard.delivery.clouds.credential import Credential, CredentialHeaders, NoCredential

# botocore says only whether credentials will outlast a given time. Those that never expire get the
# first, after which their file is read again.
_LIFETIMES = (600, 120, 20)


class AwsSource:
    remedy = (
        "Run `aws sso login` or `aws configure`, set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, "
        "or give the backend a profile or an api_key_env."
    )

    def __init__(self, identity: CloudIdentity) -> None:
        self._identity = identity
        self._credentials: Any = None

    def fetch(self) -> Credential:
        identity, found = self._identity, self._credentials
        if not isinstance(found, RefreshableCredentials):
            found = self._credentials = Session(profile=identity.profile).get_credentials()
        if found is None:
            raise NoCredential("none were found")
        signer = SigV4Auth(found.get_frozen_credentials(), identity.scope, identity.region)
        expires = isinstance(found, RefreshableCredentials)
        lifetime = next((each for each in _LIFETIMES if not (expires and found.refresh_needed(each))), 0)
        return Credential(partial(_sign, signer), lifetime)


def _sign(
    signer: SigV4Auth, method: str, target: str, headers: CredentialHeaders, body: bytes
) -> CredentialHeaders:
    # Only what AWS requires is signed, since a proxy on the way may change the rest.
    signed = {
        name.decode(): value.decode()
        for name, value in headers.items()
        if name in (b"host", b"content-type") or name.startswith(b"x-amz")
    }
    signed["x-amz-content-sha256"] = hashlib.sha256(body).hexdigest()
    request = AWSRequest(method, f"https://{signed['host']}{target}", signed)
    signer.add_auth(request)
    added = ((name.lower().encode(), value.encode()) for name, value in request.headers.items())
    return {name: value for name, value in added if name not in headers}
