"""A web service that sends orders and bills them, with probes and metrics.

    pip install fastapi uvicorn prometheus-client
    NAMESRV_ADDR=127.0.0.1:9876 uvicorn fastapi_service:app

At SIGTERM, uvicorn finishes its requests and then ends `lifespan`, which drains the consumer.
"""

import asyncio
import gc
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from fastapi import FastAPI, HTTPException, Response
from fastapi.responses import JSONResponse
from prometheus_client import CONTENT_TYPE_LATEST, REGISTRY, generate_latest
from pydantic import BaseModel, ValidationError

import ullage
from ullage.prometheus import Collector

logging.basicConfig(level=logging.INFO)
log = logging.getLogger("billing")


class Order(BaseModel):
    number: int
    amount: int


async def bill(message: ullage.Message) -> ullage.Outcome:
    """An exception is logged, and means retry."""
    try:
        order = Order.model_validate_json(message.body)
    except ValidationError:
        return ullage.Outcome.DEAD_LETTER
    await asyncio.sleep(0.02)  # Your own work goes here.
    log.info("billed order %d", order.number)
    return ullage.Outcome.ACK


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    gc.freeze()  # A full collection of FastAPI's own objects would stall the event loop.
    # The consumer closes first, since a handler may still send.
    async with (
        ullage.Producer(environment=True) as producer,
        ullage.Consumer(environment=True, group="billing", from_="first") as consumer,
    ):
        app.state.producer, app.state.consumer = producer, consumer
        REGISTRY.register(collector := Collector(consumer, producer))
        consumer.subscribe("orders")
        billing = asyncio.create_task(consumer.arun(bill))
        yield
        REGISTRY.unregister(collector)
        consumer.begin_close()
        await billing


app = FastAPI(lifespan=lifespan)


@app.post("/orders", status_code=202)
async def place(order: Order) -> dict[str, str]:
    body, key = order.model_dump_json(), str(order.number)
    try:
        result = await app.state.producer.asend("orders", body, keys=key, wait=1)
    except ullage.UllageError as error:
        log.warning("order %d was turned away: %s", order.number, error)
        raise HTTPException(503, {"possibly_stored": error.possibly_stored}) from error
    return {"id": result.id}


def probe(question: str) -> Response:
    healths = app.state.consumer.health(), app.state.producer.health()
    problems = [problem for health in healths for problem in health["problems"]]
    return JSONResponse(problems, 200 if all(health[question] for health in healths) else 503)


@app.get("/live")
async def live() -> Response:
    return probe("live")


@app.get("/ready")
async def ready() -> Response:
    return probe("ready")


@app.get("/metrics")
def metrics() -> Response:
    """FastAPI runs a plain function on a thread, and a large page takes a while to make."""
    return Response(generate_latest(), media_type=CONTENT_TYPE_LATEST)
