import pytest


@pytest.fixture(scope="session")
def outlast_server(temporal_server):
    """The suite's server serves the kit too. `test_kit_plugin.py` runs the fixture that this replaces."""
    return temporal_server.address
