"""`cluster`: this machine's role in a cluster."""

import re
from typing import Annotated, Literal

from pydantic import Field, PositiveInt, SecretStr, ValidationError

from modelyard.config.origin import Origin, split_url
from modelyard.config.report import Report
from modelyard.config.schema.access import Auth, KeySettings, Listener
from modelyard.config.schema.models.reliability import PositiveDuration
from modelyard.config.schema.section import DocumentPath, Section

_EXAMPLE = "Write a URL such as http://192.168.1.20:8080."


def node_address(url: str) -> tuple[Origin, str]:
    """A node's URL in canonical form. Raises ValueError."""
    return split_url(url if "://" in url else f"http://{url}")


class Cluster(Section):
    role: Literal["standalone", "master", "slave"] = "standalone"
    """`master` takes requests and passes them to the machine that has the model; `slave` serves its models
    through the master. A cluster has one master. Changing this needs a restart."""
    node_id: Annotated[str, Field(max_length=255)] = ""
    """This machine's name, unique in the cluster. Default: `local`, or on a slave the host and port of its
    `public_url`."""
    public_url: str = ""
    """The address at which the master reaches this machine, as listed in the master's `slave_urls`. Required
    on a slave."""
    master_url: str = ""
    """The address at which this machine reaches the master. Required on a slave."""
    slave_urls: tuple[str, ...] = ()
    """On the master, the only addresses that it calls or lets join."""
    token: SecretStr | None = None
    """The shared secret, the same on every machine. Required in a cluster. It cannot be a placeholder or one
    of the keys."""
    store_dir: DocumentPath | None = None
    """The folder for public model IDs, each node's last model list and split recipes. Default: `cluster` in
    the state folder. Two masters on one machine each need their own."""
    sync_interval: PositiveDuration = 60.0
    """The time between a slave's registrations, and between checks for weights that were missing."""
    health_interval: PositiveDuration = 2.0
    """The time between the master's heartbeats to each node."""
    control_timeout: PositiveDuration = 30.0
    """The timeout of one control call between machines. Requests to a node that is silent this long are
    retried elsewhere."""
    sync_concurrency: PositiveInt = 4
    """How many nodes' model lists the master fetches at once."""

    @property
    def name(self) -> str:
        address = self.public_url.rpartition("://")[2].rstrip("/") if self.role == "slave" else ""
        return self.node_id or address or "local"

    @property
    def secret(self) -> str:
        """Empty on a standalone gateway, even if a token is set."""
        return self.token.get_secret_value().strip() if self.token and self.role != "standalone" else ""

    @property
    def fixed_part(self) -> object:
        """The settings that a reload cannot change."""
        return None if self.role == "standalone" else (self.role, self.name, self.store_dir)

    def check(self, report: Report) -> None:
        if self.role == "standalone":
            return
        self._check_token(report.at("token"))
        if not self.node_id.isprintable():
            report.at("node_id").error("a name cannot hold control characters", "Write it on one line.")
        for key in ("public_url", "master_url"):
            if url := getattr(self, key):
                _address(url, report.at(key))
            elif self.role == "slave":
                report.at(key).error(f"a slave needs {key}", _EXAMPLE)
        listeners = list(report.sections(Listener))
        if (
            self.public_url
            and "https://" not in self.public_url
            and listeners
            and all(it.tls for it in listeners)
        ):
            remedy = "Write https:// here, and in the other machines' master_url or slave_urls."
            report.at("public_url").warning("this is an http:// address, but the gateway has TLS", remedy)
        seen = set()
        for index, url in enumerate(self.slave_urls):
            address = _address(url, report.at("slave_urls", index))
            if address is not None and address in seen:
                report.at("slave_urls", index).error("this node is listed twice", "Remove one.")
            seen.add(address)
        if self.role == "master" and not self.slave_urls:
            report.at("slave_urls").warning("no node can join", "List each slave's public_url.")

    def _check_token(self, report: Report) -> None:
        remedy = "Write one long random token, the same on every machine."
        try:
            token = KeySettings(key=SecretStr(self.secret)).key
        except ValidationError:
            report.error(f"a {self.role} needs a token that is not blank or a placeholder", remedy)
            return
        auth = report.section(Auth)
        own = (key for listener in report.sections(Listener) for key in listener.api_keys)
        if any(token == it.key for it in (*auth.inference_keys, *auth.bearer_keys, *auth.admin_keys, *own)):
            report.error("the token is also a key, so whoever has one would have both", remedy)
        elif not re.fullmatch("[ -~]+", self.secret):
            report.error("the token holds characters that a header cannot carry", remedy)


def _address(url: str, report: Report) -> tuple[Origin, str] | None:
    try:
        return node_address(url)
    except ValueError as error:
        report.error(str(error).partition(": use ")[0], _EXAMPLE)
        return None
