"""Copies the topic "input" to "output" in the group "relay", in transactions.

Usage: relay.py BOOTSTRAP
"""

import asyncio
import sys

from aiokafka import AIOKafkaConsumer, AIOKafkaProducer  # type: ignore[import-not-found]


async def relay(bootstrap: str) -> None:
    servers = bootstrap.split(",")
    consumer = AIOKafkaConsumer(
        "input",
        bootstrap_servers=servers,
        group_id="relay",
        auto_offset_reset="earliest",
        enable_auto_commit=False,
        isolation_level="read_committed",
    )
    producer = AIOKafkaProducer(bootstrap_servers=servers, transactional_id="relay")
    async with consumer, producer:
        while True:
            if not (batches := await consumer.getmany(timeout_ms=1000)):
                continue
            async with producer.transaction():
                for source, records in batches.items():
                    for record in records:
                        await producer.send("output", record.value, partition=source.partition)
                ends = {source: records[-1].offset + 1 for source, records in batches.items()}
                await producer.send_offsets_to_transaction(ends, "relay")


if __name__ == "__main__":
    asyncio.run(relay(sys.argv[1]))
