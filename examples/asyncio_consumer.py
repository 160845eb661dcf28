"""Handles `orders` in asyncio's tasks until Ctrl-C or SIGTERM: asyncio_consumer.py NAME_SERVERS"""

import asyncio
import signal
import sys

import ullage


async def handle(message: ullage.Message) -> None:
    """Returning acknowledges the message. An exception is logged, and means retry."""
    await asyncio.sleep(0.01)  # Your own work goes here.
    print(message.body.decode(errors="replace"))


async def main(address: str) -> None:
    async with ullage.Consumer(
        name_servers=address, group="billing", from_="first", concurrency=100
    ) as consumer:
        for number in signal.SIGINT, signal.SIGTERM:
            asyncio.get_running_loop().add_signal_handler(number, consumer.begin_close)
        consumer.subscribe("orders")
        await consumer.arun(handle)


asyncio.run(main(sys.argv[1]))
