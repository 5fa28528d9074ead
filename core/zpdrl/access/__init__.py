"""Who may call: anyone on loopback, and elsewhere only those who hold the token.

The token comes from the environment and never from a flag, because other users can read a command line.
"""

import hmac
import ipaddress
import os
from pathlib import Path

from zpdrl.errors import FailedPreconditionError, InvalidArgumentError
from zpdrl.folder import is_address

TOKEN_VARIABLE = "ZPDRL_TOKEN"
_SHORTEST_TOKEN = 16


def read_token(given: str | None = None) -> str | None:
    token = (os.environ.get(TOKEN_VARIABLE, "") if given is None else given).strip()
    if token and not (token.isascii() and token.isprintable() and _SHORTEST_TOKEN <= len(token) <= 1024):
        raise InvalidArgumentError(
            f"A token is {_SHORTEST_TOKEN} to 1,024 printable ASCII characters. Make one with `openssl rand -hex 32`, "
            f"and set {TOKEN_VARIABLE} to it."
        )
    return token or None


def header_for(token: str) -> str:
    return f"Bearer {token}"


def admits(token: str, header: str | bytes) -> bool:
    return hmac.compare_digest(header_for(token).encode(), header.encode() if isinstance(header, str) else header)


def check_listen(listen: str, token: str | None) -> tuple[str, int]:
    """The host and port to listen on, unless that would open them to the network with no token."""
    host, _, port = listen.rpartition(":")
    if not (host and is_address(listen) and int(port) < 65_536):
        raise InvalidArgumentError(f"Cannot listen on {listen!r}. Give HOST:PORT, as in 127.0.0.1:50051.")
    if not token and not _is_loopback(host):
        raise FailedPreconditionError(
            f"Listening on {listen} reaches beyond this machine, so it needs a token. Set {TOKEN_VARIABLE}, here and "
            "for each client, or listen on 127.0.0.1."
        )
    return host, int(port)


def read_pem(path: str | os.PathLike[str], holds: str) -> bytes:
    """A certificate or key file. `holds` is the end of its BEGIN line."""
    try:
        data = Path(path).read_bytes()
    except OSError as error:
        raise InvalidArgumentError(f"Cannot read {path}: {error.strerror}. Name a PEM file.") from None
    if f"{holds}-----".encode() not in data:
        raise InvalidArgumentError(f"{path} holds no {holds.lower()}. Name a PEM file that does.")
    return data


def _is_loopback(host: str) -> bool:
    try:
        return ipaddress.ip_address(host.strip("[]")).is_loopback
    except ValueError:
        return host == "localhost"
