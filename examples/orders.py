"""A support agent with a database and an HTTP client, which flue opens at their first use and closes afterwards.

CARRIER_URL=https://carrier.example flue run examples/orders.py -m "Where is order 7?"
"""

import os
import sqlite3
from collections.abc import AsyncIterator, Iterator
from contextlib import closing
from typing import Annotated
from urllib.parse import quote

import httpx2

from flue import Resource, ToolError, agent, tool, use_tool


def database() -> Iterator[sqlite3.Connection]:
    with closing(sqlite3.connect("file:orders.db?mode=ro", uri=True)) as connection:
        yield connection


async def carrier() -> AsyncIterator[httpx2.AsyncClient]:
    async with httpx2.AsyncClient(base_url=os.environ["CARRIER_URL"]) as client:
        yield client


@tool(read_only=True)
def find_parcel(order: int, db: Annotated[sqlite3.Connection, Resource(database)]) -> str:
    """Find the parcel number of an order."""
    row = db.execute("SELECT parcel FROM orders WHERE id = ?", (order,)).fetchone()
    if row is None:
        raise ToolError(f"There is no order {order}.")
    return str(row[0])


@tool(read_only=True)
async def track(parcel: str, http: Annotated[httpx2.AsyncClient, Resource(carrier, scope="process")]) -> str:
    """Ask the carrier where a parcel is."""
    response = await http.get(f"/parcels/{quote(parcel, safe='')}")
    return response.raise_for_status().text


@agent
def orders() -> str:
    use_tool(find_parcel)
    use_tool(track)
    return "Tell customers where their orders are."
