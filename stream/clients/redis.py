"""A connection to one Redis primary, given by address or found through Sentinel."""

from typing import Any
from urllib.parse import urlsplit

import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.retry import Retry
from redis.sentinel import Sentinel

from features.errors import BadInput

TIMEOUT = 10.0
NO_CLUSTER = (
    "Redis Cluster is not supported: a batch's histories, records and offsets are written in one script, "
    "which needs them on one primary. Use one primary with Sentinel, and split a larger load by namespace."
)


def connect(url: str) -> Any:
    """Takes redis://, rediss://, unix://, or redis[s]+sentinel://[:password@]host:port,…/service[/db].

    It never retries by itself, since only the caller knows whether a command may run twice.
    """
    options = {
        "socket_timeout": TIMEOUT,
        "socket_connect_timeout": 2,
        "protocol": 2,
        "retry": Retry(NoBackoff(), 0),
    }
    scheme, _, kind = url.partition("://")[0].partition("+")
    if "cluster" in scheme + kind:
        raise BadInput(NO_CLUSTER)
    try:
        if kind != "sentinel":
            return redis.Redis.from_url(url, **options)
        parts = urlsplit(url)
        login, at, hosts = parts.netloc.rpartition("@")
        service, _, database = parts.path.strip("/").partition("/")
        if not service:
            raise ValueError("a Sentinel address must end with the name of the service")
        primary = parse_url(f"{scheme}://{login}{at}primary/{database}?{parts.query}") | options  # type: ignore[no-untyped-call]
        primary = {name: value for name, value in primary.items() if name not in ("host", "connection_class")}
        sentinel_password = primary.pop("sentinel_password", None)
        primary |= {"ssl": True} if scheme == "rediss" else {}
        own = {name: value for name, value in primary.items() if name not in ("db", "username")}
        addresses = [
            (a.hostname, a.port or 26379) for a in (urlsplit(f"//{host}") for host in hosts.split(","))
        ]
        own |= {"password": sentinel_password, "socket_timeout": 2}
        return Sentinel(addresses, sentinel_kwargs=own).master_for(service, **primary)  # type: ignore[no-untyped-call]
    except ValueError as error:
        # The library's words may quote a piece of the address, and so of its password.
        reason = "its port is not a number" if "Port" in str(error) else error
        raise BadInput(f"FRAUDLINE_REDIS is not a Redis address: {reason}.") from None


def check_server(client: Any) -> None:
    """Raises BadInput for a server that cannot keep the promises."""
    info = client.info()
    if info.get("cluster_enabled"):
        raise BadInput(NO_CLUSTER)
    if info.get("maxmemory") and (policy := info.get("maxmemory_policy")) != "noeviction":
        raise BadInput(
            f"Redis would silently drop history when it is full, since its maxmemory-policy is {policy}. "
            "Set it to noeviction."
        )
