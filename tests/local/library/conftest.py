from tests.support.hub import hub_fixture  # noqa: F401
