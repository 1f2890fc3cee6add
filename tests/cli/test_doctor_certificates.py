from datetime import UTC, datetime, timedelta

import pytest
import trustme

from modelyard.cli.doctor.access import check_ports
from modelyard.server.options import ServeOptions
from tests.support.gateway import write_config


@pytest.mark.parametrize(("days", "expected"), [(-9, ["has expired"]), (-1, []), (1, ["is not valid yet"])])
def test_a_certificate_outside_its_dates_is_an_error(tmp_path, days, expected):
    start = datetime.now(UTC) + timedelta(days)
    issued = trustme.CA().issue_cert("127.0.0.1", not_before=start, not_after=start + timedelta(5))
    issued.private_key_and_cert_chain_pem.write_to_path(tmp_path / "server.pem")
    listener = {"port": 0, "tls": {"cert_file": "server.pem", "key_file": "server.pem"}}
    write_config(tmp_path / "config.yaml", {"listeners": [listener]})
    findings = check_ports(ServeOptions(config_file=tmp_path / "config.yaml").load())
    errors = [text for severity, text in findings if severity == "error"]
    assert all(words in error for words, error in zip(expected, errors, strict=True))
