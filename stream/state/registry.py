"""Keeps a process that lacks the registry's address from skipping messages that the workers can read."""

from ingest.messages.unwrapping import Registered, Registry, no_registry
from stream.clients.registry import open_registry
from stream.errors import RegistryUnavailable
from stream.state.namespace import Namespace


def registry_of(namespace: Namespace) -> Registry:
    registry, key = open_registry(namespace.settings), namespace.keys.named("uses-registry")

    def schema(id_: int) -> Registered:
        if registry:
            found = registry(id_)
            namespace.redis.set(key, 1)
            return found
        if namespace.redis.exists(key):
            raise RegistryUnavailable(
                "This namespace has Avro or Protobuf messages. Set FRAUDLINE_REGISTRY here too."
            )
        return no_registry(id_)

    return schema
