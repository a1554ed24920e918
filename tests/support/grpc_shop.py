"""A grpcio server with reflection, from a .proto that protoc compiles."""

import threading
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from importlib.resources import files
from types import SimpleNamespace

import grpc
from google.protobuf import descriptor_pb2, descriptor_pool, message_factory
from google.rpc import error_details_pb2, status_pb2
from grpc_reflection.v1alpha import reflection
from grpc_tools import protoc

from tests.support.subjects import REPLY_CAP, SECRET

COMMON = 'syntax = "proto3"; package common; message Money { int64 units = 1; string currency = 2; }'
SHOP = """syntax = "proto3";
package shop.v1;
import "common.proto";
import "google/protobuf/empty.proto";
import "google/protobuf/struct.proto";
import "google/protobuf/timestamp.proto";
import "google/protobuf/wrappers.proto";
enum Status { OPEN = 0; SHIPPED = 1; }
message Ask {
  // The order's number.
  string order_id = 1;
}
message Order { string id = 1; Status status = 2; int32 lines = 3; }
message Values {
  string value = 1; int64 whole = 2; double wide = 3; float narrow = 4; bytes scan = 5;
  repeated Values parts = 6; map<string, common.Money> prices = 7; Status status = 8;
  google.protobuf.Timestamp at = 9; google.protobuf.UInt64Value count = 10; google.protobuf.Struct extra = 11;
  oneof payment { string card = 12; string account = 13; }
}
service Orders {
  // Status of one order.
  rpc GetOrder(Ask) returns (Order);
  rpc Echo(Values) returns (Values);
  rpc Wrapped(google.protobuf.Int64Value) returns (google.protobuf.Int64Value);
  rpc Act(Ask) returns (Order);
  rpc Watch(google.protobuf.Empty) returns (stream Order);
}
"""


def compile_protos(folder, shop=SHOP, *options):
    (folder / "common.proto").write_text(COMMON)
    (folder / "shop.proto").write_text(shop)
    options = options or ("--include_imports", "--include_source_info")
    includes = (f"-I{folder}", f"-I{files('grpc_tools') / '_proto'}")
    assert protoc.main(["protoc", *includes, *options, f"-o{folder / 'shop.pb'}", "shop.proto"]) == 0
    return (folder / "shop.pb").read_bytes()


class _Shop(grpc.ServerInterceptor):
    def __init__(self, pool, state):
        self._order = message_factory.GetMessageClass(pool.FindMessageTypeByName("shop.v1.Order"))
        self._state = state

    def intercept_service(self, continuation, details):
        self._state.metadata = dict(details.invocation_metadata)
        if details.method.startswith("/shop"):
            self._state.calls.append(details.method)
        if self._state.metadata.get("authorization") != f"Bearer {SECRET}":
            return grpc.stream_stream_rpc_method_handler(
                lambda _, it: it.abort(grpc.StatusCode.UNAUTHENTICATED, "who?")
            )
        if details.method.endswith("Health/Check") and self._state.health:
            return grpc.unary_unary_rpc_method_handler(lambda *_: self._state.health)
        return continuation(details)

    def handlers(self):
        methods = {
            "GetOrder": self._get,
            "Echo": lambda data, _: data,
            "Wrapped": lambda data, _: data,
            "Act": self._act,
        }
        handlers = {name: grpc.unary_unary_rpc_method_handler(method) for name, method in methods.items()}
        return grpc.method_handlers_generic_handler("shop.v1.Orders", handlers)

    def _get(self, data, _context):
        return self._order(id=self._order.FromString(data).id, status=1).SerializeToString()

    def _act(self, data, context):
        """The order's number says what to do."""
        match self._order.FromString(data).id.split(":"):
            case ["slow"]:
                context.add_callback((ended := threading.Event()).set)
                ended.wait(30)
            case ["dropped"]:
                context.cancel()
            case ["large"]:
                context.set_compression(grpc.Compression.Gzip)
                return self._order(id="x" * REPLY_CAP * 4).SerializeToString()
            case ["leak"]:
                return self._order(id=SECRET).SerializeToString()
            case ["garbled"]:
                return b"\x0a\x7f"
            case ["later"]:
                status = status_pb2.Status()
                status.details.add().Pack(error_details_pb2.RetryInfo(retry_delay={"seconds": 3}))
                context.set_trailing_metadata([("grpc-status-details-bin", status.SerializeToString())])
                context.abort(grpc.StatusCode.RESOURCE_EXHAUSTED, "quota")
            case [code, text]:
                context.abort(grpc.StatusCode[code], text or SECRET)
        return b""


@contextmanager
def run_grpc_shop(descriptor_set, *, reflects=True, credentials=None):
    pool = descriptor_pool.DescriptorPool()
    for file in descriptor_pb2.FileDescriptorSet.FromString(descriptor_set).file:
        pool.Add(file)
    state = SimpleNamespace(calls=[], metadata={}, health=None)
    shop = _Shop(pool, state)
    server = grpc.server(ThreadPoolExecutor(8), [shop.handlers()], [shop])
    if reflects:
        reflection.enable_server_reflection(["shop.v1.Orders", reflection.SERVICE_NAME], server, pool)
    address = "127.0.0.1:0"
    port = server.add_secure_port(address, credentials) if credentials else server.add_insecure_port(address)
    state.config = {"base_url": f"{'https' if credentials else 'http'}://127.0.0.1:{port}"}
    server.start()
    try:
        yield state
    finally:
        server.stop(0).wait()
