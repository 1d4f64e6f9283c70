"""The bare loops. `floor COUNT` consumes, parses and drops. `echo` answers each transaction with its id."""

import os
import sys
import time

import orjson

from stream.clients import kafka
from stream.settings import Settings

settings = Settings()
consumer = kafka.consumer(settings, **{"group.id": settings.group_id, "auto.offset.reset": "earliest"})
consumer.subscribe([settings.topic("transactions")])

if sys.argv[1] == "floor":
    count, loads = int(sys.argv[2]), orjson.loads
    consumer.consume(1, 60)
    left, began, cpu = count - 1, time.perf_counter(), time.process_time()
    while left:
        for message in consumer.consume(min(2000, left), 1):
            loads(message.value())
            left -= 1
    print(time.perf_counter() - began, time.process_time() - cpu, flush=True)
    consumer.close()
else:
    producer, scores = kafka.producer(settings), settings.topic("scores")
    while os.getppid() > 1:
        for message in consumer.consume(1, 0.25):
            for each in (message, *consumer.consume(1999, 0)):
                id_ = orjson.loads(each.value())["TransactionID"]
                producer.produce(scores, orjson.dumps({"id": id_}), str(id_))
            producer.flush()
