"""A checkout service the usual way: FastAPI on uvicorn, with Redis and XGBoost for each request.

It has the worker's model and signals. It keeps no record in Kafka, and does not guard against counting twice.
Its work is CPU and a local Redis, so it runs on the event loop, with one process for each core.
"""

import os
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
    options = {"port": int(os.environ["PORT"]), "workers": int(os.environ["PROCESSES"]), "access_log": False}
    uvicorn.run("benchmarks.peers.fast_api:app", **options)
