"""Looking through the store: which conversations it holds, how their submissions ended, and what they used."""

from collections.abc import Collection
from datetime import UTC, datetime
from typing import Any, Literal, Self

from msgspec import Struct

from flue.envelope import Outcome
from flue.errors import FlueError
from flue.store.store import Store

Status = Outcome | Literal["running", "interrupted"]
"""A submission with no outcome is still running, or else its process died."""

_DAY = 86400
# A cast truncates in SQLite and rounds in PostgreSQL, and not every SQLite has floor().
_SECOND = "CAST(s.started_at AS BIGINT) - CASE WHEN CAST(s.started_at AS BIGINT) > s.started_at THEN 1 ELSE 0 END"
_LATEST = "s.uid = c.uid AND s.seq = (SELECT max(seq) FROM flue_submissions l WHERE l.uid = c.uid)"
# Most conversations have one submission, and need no further look-up.
_COUNT = "CASE WHEN s.seq = 0 THEN 1 ELSE (SELECT count(*) FROM flue_submissions o WHERE o.uid = c.uid) END"
_COST = """CASE WHEN s.seq = 0 AND s.inherited = 0 THEN s.cost ELSE (
    SELECT CASE WHEN count(o.cost) = count(*) THEN coalesce(sum(o.cost), 0.0) END
    FROM flue_submissions o WHERE o.uid = c.uid AND o.inherited = 0) END"""


class Filter(Struct, frozen=True):
    agent: str | None = None
    model: str | None = None
    since: float | None = None
    until: float | None = None
    status: Status | None = None
    search: str | None = None


class Summary(Struct, frozen=True, rename="camel"):
    """A conversation. `model` and `outcome` are those of its latest submission."""

    id: str
    agent: str
    uid: str
    title: str
    model: str
    outcome: Status
    submissions: int
    cost: float | None
    created_at: datetime
    updated_at: datetime


class Spending(Struct, frozen=True):
    """The sums over the submissions that share an agent, a model, a day and a status."""

    agent: str
    model: str
    day: str
    status: Status
    submissions: int
    priced: int
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    known_cost: float
    seconds: float


class Catalog:
    def __init__(self, store: Store, dead: Collection[str]) -> None:
        self._store, self._dead = store, dead

    @classmethod
    async def open(cls, store: Store) -> Self:
        """Finds the dead first: a submission that begins or ends meanwhile is then never taken for one."""
        unsettled = await store.query(
            """SELECT c.agent, c.id, s.id FROM flue_submissions s
            JOIN flue_conversations c ON c.uid = s.uid WHERE s.outcome IS NULL""",
            {},
        )
        return cls(store, {submission for agent, id, submission in unsettled if not await is_owned(store, agent, id)})

    async def conversations(self, wanted: Filter, limit: int | None) -> tuple[list[Summary], int]:
        """The latest that match, newest first, and how many match in all."""
        where, values = _conditions(wanted, "c.agent", "c.updated_at")
        source = f"FROM flue_conversations c JOIN flue_submissions s ON {_LATEST} WHERE {where}"
        unsettled = wanted.status in ("running", "interrupted")  # the database cannot tell which
        rows = await self._store.query(
            f"""SELECT c.id, c.agent, c.uid, c.title, s.model, s.outcome, s.id, {_COUNT}, {_COST},
            c.created_at, c.updated_at {source}
            ORDER BY c.updated_at DESC {"LIMIT :limit" if limit and not unsettled else ""}""",
            values | {"limit": limit},
        )
        found = [
            Summary(
                id,
                agent,
                uid,
                title,
                model,
                self._status(outcome, last),
                count,
                _round(cost),
                moment(made),
                moment(used),
            )
            for id, agent, uid, title, model, outcome, last, count, cost, made, used in rows
        ]
        if unsettled:
            found = [summary for summary in found if summary.outcome == wanted.status]
        if unsettled or len(found) != limit:
            return found[:limit], len(found)
        if not (wanted.model or wanted.status):
            source = f"FROM flue_conversations c WHERE {where}"
        return found, (await self._store.query(f"SELECT count(*) {source}", values))[0][0]

    async def spending(self, wanted: Filter) -> list[Spending]:
        """What a fork inherited was spent by its source, and is left out."""
        where, values = _conditions(wanted, "s.agent", "s.started_at")
        sums = ", ".join(f"CAST(coalesce(sum({kind}_tokens), 0) AS BIGINT)" for kind in ("input", "output", "cached"))
        rows = await self._store.query(
            f"""SELECT agent, model, ({_SECOND}) / {_DAY}, outcome, CASE WHEN outcome IS NULL THEN id END,
            count(*), count(cost), {sums}, coalesce(sum(cost), 0.0), coalesce(sum(seconds), 0.0)
            FROM flue_submissions s WHERE inherited = 0 AND {where} GROUP BY 1, 2, 3, 4, 5""",
            values,
        )
        return [
            Spending(agent, model, _date(day), self._status(outcome, id), *figures)
            for agent, model, day, outcome, id, *figures in rows
        ]

    def _status(self, outcome: Outcome | None, submission: str) -> Status:
        return outcome or ("interrupted" if submission in self._dead else "running")


async def is_owned(store: Store, agent: str, id: str) -> bool:
    """Whether a live process holds the conversation."""
    try:
        async with store.own(agent, id, 0, lambda: None):
            return False
    except FlueError as error:
        if error.type != "conversation_busy":
            raise
        return True


async def agent_of(store: Store, id: str, name: str | None) -> str:
    """The agent whose conversation `id` is meant."""
    rows = await store.query("SELECT agent FROM flue_conversations WHERE id = :id", {"id": id})
    agents: list[str] = sorted(agent for (agent,) in rows)
    if name is None and len(agents) > 1:
        message = f"several agents have a conversation {id!r}: {', '.join(agents)}. Choose one with --name"
        raise FlueError("agent_ambiguous", message, {"agents": agents})
    if not agents:
        raise not_found(store, id)
    if name is not None and name not in agents:
        message = f"agent {name!r} has no conversation {id!r}; that id belongs to {', '.join(agents)}. Change --name"
        raise FlueError("agent_instance_not_found", message)
    return name or agents[0]


def not_found(store: Store, id: str) -> FlueError:
    message = f"there is no conversation {id!r} in {store.location}; `flue list` shows them"
    return FlueError("agent_instance_not_found", message)


def moment(at: float) -> datetime:
    return datetime.fromtimestamp(int(at), UTC)


def _round(cost: float | None) -> float | None:
    return cost and round(cost, 10)


def _date(day: int) -> str:
    return moment(day * _DAY).date().isoformat()


def _conditions(wanted: Filter, agent: str, time: str) -> tuple[str, dict[str, Any]]:
    tests = {
        "agent": f"{agent} = :agent",
        "model": "s.model = :model",
        "since": f"{time} >= :since",
        "until": f"{time} < :until",
        "status": "s.outcome IS NULL" if wanted.status in ("running", "interrupted") else "s.outcome = :status",
        "search": "(lower(c.id) LIKE lower(:search) ESCAPE '!' OR lower(c.title) LIKE lower(:search) ESCAPE '!')",
    }
    values = {name: value for name in tests if (value := getattr(wanted, name)) is not None}
    if wanted.search is not None:
        values["search"] = f"%{wanted.search.translate({ord(char): f'!{char}' for char in '!%_'})}%"
    return " AND ".join(tests[name] for name in values) or "1 = 1", values
