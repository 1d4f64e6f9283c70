"""One worker on the same payments in each format, beside what the format's own library takes to read them."""

import os
import time
from dataclasses import replace
from statistics import median

import orjson
import pandas as pd
from confluent_kafka.schema_registry.avro import AvroDeserializer
from confluent_kafka.schema_registry.protobuf import ProtobufDeserializer

from benchmarks import backlog, workload
from benchmarks.running import namespace, spread, table
from tests.ingest import writers
from tests.servers.registry import RegistryServer

NARROW = 14
"""The first so many columns."""


def compare(rows, bundle, count, repeats):
    events = list(workload.events(rows, count))
    frame = pd.DataFrame(orjson.loads(event.transaction) for event in events)
    with RegistryServer() as server:
        os.environ["FRAUDLINE_REGISTRY"] = server.url
        for title, width in ("Narrow", NARROW), ("Full-width", None):
            records = frame.iloc[:, :width].to_dict("records")
            payments = [{name: own for name, own in record.items() if own == own} for record in records]
            formats, costs = _formats(payments, server.client()), {}
            for name, (messages, read) in formats.items():
                with namespace() as inputs:
                    pairs = zip(events, messages, strict=True)
                    workload.fill(inputs, (replace(event, transaction=own) for event, own in pairs))
                    runs = [backlog.fraudline(inputs, count, bundle) for _ in range(repeats)]
                library = median(_cost(read, messages[:5000]) for _ in range(repeats))
                costs[name] = [run.cpu for run in runs], median(run.stages["decode"] for run in runs), library
            plain = costs["JSON"][1]
            table(
                f"{title} events in each format ({count:,})",
                [
                    "Format",
                    "Worker's CPU µs",
                    "Its decoding",
                    "Library alone",
                    "Decoding over JSON's, in libraries",
                ],
                [
                    [name, spread(worker), f"{own:.1f}", f"{library:.1f}", f"{(own - plain) / library:.2f}"]
                    for name, (worker, own, library) in costs.items()
                ],
            )
        del os.environ["FRAUDLINE_REGISTRY"]


def _formats(payments, client):
    """The messages, and how the library's user would get at each one's values."""
    kind = writers.protobuf_class(payments)
    avro = AvroDeserializer(client, conf=writers.BY_TOPIC)
    protobuf = ProtobufDeserializer(kind, writers.BY_TOPIC)
    return {
        "JSON": (list(map(orjson.dumps, payments)), orjson.loads),
        "Avro": (writers.as_avro(payments, client), lambda message: avro(message, writers.CONTEXT)),
        "Protobuf": (
            writers.as_protobuf(payments, client, kind),
            lambda message: protobuf(message, writers.CONTEXT).ListFields(),
        ),
        "Connect's JSON": (writers.as_connect(payments), orjson.loads),
    }


def _cost(read, messages):
    began = time.process_time()
    for message in messages:
        read(message)
    return 1e6 * (time.process_time() - began) / len(messages)
