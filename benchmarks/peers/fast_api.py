"""A checkout service the usual way: FastAPI on uvicorn, with Redis and XGBoost for each request.

It has the worker's model and signals. It keeps no record in Kafka, and does not guard against counting twice.
Its work is CPU and a local Redis, so it runs on the event loop, with one process for each core.
"""

import os
import socket
from contextlib import asynccontextmanager

import orjson
import uvicorn
from fastapi import FastAPI, Request, Response

from benchmarks.peers.plain import Plain


@asynccontextmanager
async def lifespan(app):
    app.state.plain = Plain()
    yield


app = FastAPI(lifespan=lifespan)


@app.post("/v1/decisions")
async def decide(request: Request):
    *_, (_, _, answer) = request.app.state.plain.score([orjson.loads(await request.body())])
    return Response(answer, media_type="application/json")


if __name__ == "__main__":
    # With uvicorn's own workers, one process may accept all of the kept connections.
    listening = socket.create_server(("127.0.0.1", int(os.environ["PORT"])), backlog=1024, reuse_port=True)
    uvicorn.Server(uvicorn.Config(app, access_log=False, timeout_keep_alive=60)).run([listening])
