import runpy
from pathlib import Path

import pytest
from google.protobuf import descriptor_pool

from paxos.fronts.etcd import rpc_pb2

SCRIPT = Path(__file__).parents[3] / "scripts" / "compile_proto.py"


def test_the_module_is_what_the_proto_compiles_to():
    module, _ = runpy.run_path(str(SCRIPT))["compile_proto"]()
    assert Path(rpc_pb2.__file__).read_text() == module, "run scripts/compile_proto.py"


def test_the_default_pool_is_left_to_etcd_clients():
    assert rpc_pb2.PutRequest.DESCRIPTOR.full_name == "etcdserverpb.PutRequest"
    with pytest.raises(KeyError):
        descriptor_pool.Default().FindMessageTypeByName("etcdserverpb.PutRequest")
