"""Writes paxos/fronts/etcd/rpc_pb2.py and its stub from rpc.proto. It needs grpcio-tools.

The module that protoc would write refuses older versions of protobuf. It also uses the default
pool, where its names would clash with those of an etcd client in the same process.
"""

import tempfile
from pathlib import Path

from google.protobuf.descriptor_pb2 import FileDescriptorSet
from grpc_tools import protoc

FOLDER = Path(__file__).resolve().parent.parent / "paxos" / "fronts" / "etcd"
NOTICE = "# Written by scripts/compile_proto.py from rpc.proto. Do not edit.\n"
MODULE = """\
from google.protobuf.descriptor_pool import DescriptorPool
from google.protobuf.internal.enum_type_wrapper import EnumTypeWrapper
from google.protobuf.message_factory import GetMessageClass

DESCRIPTOR = DescriptorPool().AddSerializedFile(
    {serialized!r}
)
for _name, _message in DESCRIPTOR.message_types_by_name.items():
    globals()[_name] = GetMessageClass(_message)
for _name, _enum in DESCRIPTOR.enum_types_by_name.items():
    globals()[_name] = EnumTypeWrapper(_enum)
    globals().update(globals()[_name].items())
"""


def compile_proto() -> tuple[str, str]:
    """Returns the text of the module and of its stub."""
    with tempfile.TemporaryDirectory() as scratch:
        out = Path(scratch)
        options = [f"-I{FOLDER}", f"--descriptor_set_out={out / 'set'}", f"--pyi_out={out}"]
        if protoc.main(["protoc", *options, "rpc.proto"]):
            raise SystemExit("protoc failed")
        [file] = FileDescriptorSet.FromString((out / "set").read_bytes()).file
        stub = (out / "rpc_pb2.pyi").read_text()
    return NOTICE + MODULE.format(serialized=file.SerializeToString()), NOTICE + stub


if __name__ == "__main__":
    for name, text in zip(("rpc_pb2.py", "rpc_pb2.pyi"), compile_proto(), strict=True):
        (FOLDER / name).write_text(text)
