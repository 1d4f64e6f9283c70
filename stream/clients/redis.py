"""A connection to one Redis primary, given by address or found through Sentinel."""

from collections.abc import Callable, Sequence
from typing import Any
from urllib.parse import urlsplit

import hiredis
import redis
from redis.backoff import NoBackoff
from redis.connection import parse_url
from redis.exceptions import AskError, ClusterCrossSlotError, ClusterDownError, NoPermissionError
from redis.retry import Retry
from redis.sentinel import MasterNotFoundError, Sentinel

from features.errors import BadInput

Command = tuple[str | int | bytes, ...]

TIMEOUT = 10.0
NO_CLUSTER = (
    "Redis Cluster is not supported: a batch's histories, records and offsets are written in one script, "
    "which needs them on one primary. Use one primary with Sentinel, and split a larger load by namespace."
)
_SENTINEL_FORM = "redis+sentinel://host:26379,host:26379/service"


def connect(url: str, timeout: float = TIMEOUT) -> Any:
    """Takes redis://, rediss://, unix://, or redis[s]+sentinel://[:password@]host:port,…/service[/db].

    It never retries by itself, since only the caller knows whether a command may run twice.
    """
    options = {
        "socket_timeout": timeout,
        "socket_connect_timeout": 2,
        "protocol": 2,
        "retry": Retry(NoBackoff(), 0),
        # This closes a connection to a primary that was demoted. The address may lead to the new one by now.
        "retry_on_error": [redis.ReadOnlyError, redis.ConnectionError, redis.TimeoutError],
    }
    # The libraries' own errors quote pieces of the address, and so of its password.
    try:
        parts = urlsplit(url)
        scheme, _, kind = parts.scheme.partition("+")
        if "cluster" in parts.scheme or (not kind and "," in parts.netloc.rpartition("@")[2]):
            raise BadInput(NO_CLUSTER)
        if scheme != "unix" and "@" in url and "@" not in parts.netloc:
            raise _not_an_address("write /, ?, # and @ in a password as %2F, %3F, %23 and %40")
        client = _through_sentinel(url, options) if kind == "sentinel" else redis.from_url(url, **options)
        # An option is otherwise looked at only on the first command.
        client.connection_pool.connection_class(**client.connection_pool.connection_kwargs)
    except ValueError:
        raise _not_an_address(f"expected redis://host:6379, rediss://… or {_SENTINEL_FORM}") from None
    except TypeError, redis.RedisError:
        raise _not_an_address("an option after the ? is unknown, or needs rediss://") from None
    if str(client.connection_pool.connection_kwargs["protocol"]) != "2":
        raise _not_an_address("leave out its protocol option, as fraudline speaks protocol 2")
    return client


def _not_an_address(reason: str) -> BadInput:
    return BadInput(f"FRAUDLINE_REDIS is not a Redis address: {reason}.")


def _through_sentinel(url: str, options: dict[str, Any]) -> Any:
    parts = urlsplit(url)
    login, at, hosts = parts.netloc.rpartition("@")
    service, _, database = parts.path.strip("/").partition("/")
    if not service:
        raise _not_an_address(f"the name of the service must come last, as in {_SENTINEL_FORM}")
    scheme = parts.scheme.partition("+")[0]
    primary = parse_url(f"{scheme}://{login}{at}primary/{database}?{parts.query}") | options  # type: ignore[no-untyped-call]
    primary = {name: value for name, value in primary.items() if name not in ("host", "connection_class")}
    primary |= {"ssl": True} if scheme == "rediss" else {}
    own = {name: primary.pop(f"sentinel_{name}", None) for name in ("username", "password")}
    own = primary | own | {"db": 0, "socket_timeout": 2}
    named = (urlsplit(f"//{host}") for host in hosts.split(","))
    addresses = [(host.hostname or "localhost", host.port or 26379) for host in named]
    return Sentinel(addresses, sentinel_kwargs=own).master_for(service, **primary)


def exchange(client: Any, commands: Sequence[Command], meanwhile: Callable[[], object] | None = None) -> Any:
    """The answer to the last command. `meanwhile` is called while Redis works on them.

    The client's own pipeline cannot do that, and spends longer on each argument than Redis does.
    """
    connection = client.connection_pool.get_connection()
    try:
        connection.send_packed_command([b"".join(map(hiredis.pack_command, commands))])  # type: ignore[arg-type]
        if meanwhile:
            meanwhile()
        *_, answer = (connection.read_response() for _ in commands)
    except BaseException:
        connection.disconnect()  # Answers may still come.
        raise
    finally:
        client.connection_pool.release(connection)
    for part in answer if commands[-1] == ("EXEC",) else ():
        if isinstance(part, redis.RedisError):
            raise part
    return answer


def check_server(client: Any) -> None:
    """Raises BadInput for a server that cannot keep the promises."""
    info = client.info()
    if info.get("cluster_enabled"):
        raise BadInput(NO_CLUSTER)
    if info.get("redis_mode", info.get("server_mode")) == "sentinel":
        raise _not_an_address(f"it is a Sentinel's, so write it as {_SENTINEL_FORM}")
    if tuple(map(int, str(info["redis_version"]).split(".")[:2])) < (6, 2):
        raise BadInput(
            f"Redis {info['redis_version']} cannot trim the log of known frauds. Use 6.2 or later."
        )
    # A server that hides its policy may still evict, which its count of evicted keys then shows.
    if info.get("maxmemory") and (policy := info.get("maxmemory_policy", "noeviction")) != "noeviction":
        raise BadInput(
            f"Redis would silently drop history when it is full, since its maxmemory-policy is {policy}. "
            "Set it to noeviction."
        )


def log_in(client: Any) -> None:
    """For a process that is starting: a refusal then is a wrong setting, and raises BadInput."""
    try:
        check_server(client)
    except redis.RedisError as error:
        if refusal := _refusal(error):
            raise BadInput(refusal) from None
        raise


def describe_failure(error: redis.RedisError) -> str:
    """What went wrong, with no password and no transaction id."""
    if refusal := _refusal(error):
        return refusal
    if isinstance(error, MasterNotFoundError):
        return "Redis failed: no Sentinel answers with a working primary for the service in FRAUDLINE_REDIS"
    # A pipeline's error quotes its command.
    return f"Redis failed: {str(error).rpartition('caused error: ')[2]}"


def _refusal(error: redis.RedisError) -> str | None:
    if isinstance(error, redis.AuthenticationError):
        return "Redis refused the login. Check the user and password in FRAUDLINE_REDIS."
    if isinstance(error, MasterNotFoundError) and "AuthenticationError" in str(error):
        return "A Sentinel refused the login. Check sentinel_password in FRAUDLINE_REDIS."
    if isinstance(error, NoPermissionError):
        return f"The Redis user lacks a right: {str(error).rpartition('caused error: ')[2]}."
    if "certificate verify failed" in str(error):
        return (
            "The certificate of Redis is not trusted, or is for another host name. "
            "Name its authority's file in FRAUDLINE_REDIS: rediss://…?ssl_ca_certs=ca.pem."
        )
    return NO_CLUSTER if isinstance(error, AskError | ClusterCrossSlotError | ClusterDownError) else None
