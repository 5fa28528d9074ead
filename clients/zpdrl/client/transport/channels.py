"""gRPC channels to a registry, set to notice in time that it has frozen or vanished."""

from collections.abc import Sequence

import grpc

from zpdrl.folder import MAX_MESSAGE_BYTES

_OPTIONS = [
    ("grpc.max_receive_message_length", MAX_MESSAGE_BYTES),
    # Otherwise http_proxy applies even to loopback.
    ("grpc.enable_http_proxy", 0),
    ("grpc.use_local_subchannel_pool", 1),
    ("grpc.http2.max_pings_without_data", 0),
    ("grpc.dns_min_time_between_resolutions_ms", 1000),
    ("grpc.initial_reconnect_backoff_ms", 100),
    ("grpc.max_reconnect_backoff_ms", 1000),
]


def silence_for(patience: float) -> float:
    """The most seconds that a call waits for a registry that answers no ping. One that is only busy answers them."""
    return min(max(patience, 3.0), 60.0)


def open_channel(
    address: str, authority_pem: bytes | None, patience: float, extra: Sequence[tuple[str, int]] = ()
) -> grpc.Channel:
    third = int(silence_for(patience) * 1000 / 3)
    options = [
        *_OPTIONS,
        ("grpc.keepalive_time_ms", third),
        ("grpc.keepalive_timeout_ms", 2 * third),
        ("grpc.http2.ping_timeout_ms", 2 * third),
        # Despite its name, how long to wait for a handshake. A frozen registry's kernel still accepts connections.
        ("grpc.min_reconnect_backoff_ms", min(3 * third, 20_000)),
        *extra,
    ]
    if authority_pem:
        return grpc.secure_channel(address, grpc.ssl_channel_credentials(authority_pem), options)
    return grpc.insecure_channel(address, options)
