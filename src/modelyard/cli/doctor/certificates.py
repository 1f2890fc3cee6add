"""Whether a listener's certificate is within its dates."""

import contextlib
import ssl

from modelyard.config.schema.access import Tls
from modelyard.server.http.listener import load_certificate

# By OpenSSL's verification code.
_BAD_DATES = {9: "is not valid yet. Check this machine's clock.", 10: "has expired. Renew it."}


def certificate_problem(tls: Tls) -> str | None:
    """Python reads a certificate's dates only in a handshake, so one is made in memory. Raises UserError."""
    serving, trusting = load_certificate(tls), ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
    trusting.check_hostname = False
    trusting.verify_flags = ssl.VERIFY_X509_PARTIAL_CHAIN
    trusting.load_verify_locations(tls.cert_file)
    to_server, to_client = ssl.MemoryBIO(), ssl.MemoryBIO()
    client = trusting.wrap_bio(to_client, to_server)
    server = serving.wrap_bio(to_server, to_client, server_side=True)
    try:
        for side in (client, server, client, server, client):
            with contextlib.suppress(ssl.SSLWantReadError):
                side.do_handshake()
    except ssl.SSLCertVerificationError as error:
        fault = _BAD_DATES.get(error.verify_code)
        return fault and f"The certificate in {tls.cert_file} {fault}"
    return None
