"""Headers that a document names or sets."""

import re
from typing import Annotated

from pydantic import AfterValidator, SecretStr

_OURS_TO_SET = ("content-length", "transfer-encoding", "connection", "accept-encoding", "upgrade", "expect")
# Credentials for the gateway, hop-by-hop headers, and control headers of the gateway or Envoy.
_NEVER_FORWARDED = re.compile(
    r"authorization|(x-|x-goog-)?api-key|host|keep-alive|te|trailer|x-selected-model|x-tensors-model"
    r"|(content|proxy|x-envoy|x-vsr|x-authz|x-modelyard)-.*"
)


def _name(name: str) -> str:
    if not re.fullmatch(r"[\w!#$%&'*+.^`|~-]+", name, re.ASCII):
        raise ValueError("this is not a header name. Use letters, digits and hyphens")
    if name.lower() in _OURS_TO_SET:
        raise ValueError("the gateway sets this header itself. Remove it")
    return name.lower()


def _forwardable(name: str) -> str:
    if "*" in name:
        raise ValueError("patterns are not taken here. List each header by its name")
    if _NEVER_FORWARDED.fullmatch(name):
        raise ValueError("a client's value of this header is never passed on. Remove it")
    return name


def _text(text: str) -> str:
    if not text.strip().isprintable():
        raise ValueError("a header cannot hold line breaks or control characters. Write it on one line")
    return text.strip()


HeaderName = Annotated[str, AfterValidator(_name)]  # in lower case
ForwardedHeader = Annotated[HeaderName, AfterValidator(_forwardable)]
HeaderText = Annotated[str, AfterValidator(_text)]
HeaderValue = Annotated[SecretStr, AfterValidator(lambda value: SecretStr(_text(value.get_secret_value())))]
