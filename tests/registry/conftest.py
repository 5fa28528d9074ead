from types import SimpleNamespace

import grpc
import pytest

from zpdrl.v1.registry_pb2_grpc import TeacherRegistryStub
from zpdrl.v1.teaching_pb2_grpc import TeachingStub


@pytest.fixture
def stock(address):
    """A client with nothing but the generated stubs, and gRPC's default limits."""
    with grpc.insecure_channel(address, [("grpc.enable_http_proxy", 0)]) as channel:
        yield SimpleNamespace(**vars(TeacherRegistryStub(channel)), **vars(TeachingStub(channel)), channel=channel)
