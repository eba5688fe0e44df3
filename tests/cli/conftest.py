import pytest
from click.testing import CliRunner

from paxos.cli.main import main


@pytest.fixture
def paxos(shared_cluster):
    """Runs a verb in this process, against the module's cluster, and checks its exit status."""

    def run(*arguments, input=None, status=0, env=None):
        env = {"PAXOS_NODES": shared_cluster.addresses} | (env or {})
        result = CliRunner().invoke(
            main, list(map(str, arguments)), input=input, env=env, catch_exceptions=False
        )
        assert result.exit_code == status, result.output
        return result

    return run


@pytest.fixture
def db(shared_cluster):
    return shared_cluster.client()
