"""Looking through the store: which conversations it holds, how their submissions ended, and what they used."""

from datetime import UTC, datetime
from typing import Any, Literal

from msgspec import Struct

from flue.envelope import Outcome
from flue.errors import FlueError, option
from flue.store.store import Conversation, Store

Status = Outcome | Literal["waiting", "running", "interrupted"]
"""A failed submission is `waiting` if it has calls that need approval. One with no outcome is still `running`, or else
it was `interrupted` by the death of its process."""
UNSETTLED = ("interrupted", "running")

_DAY = 86400
# A cast truncates in SQLite and rounds in PostgreSQL, and not every SQLite has floor().
_SECOND = "CAST(s.started_at AS BIGINT) - CASE WHEN CAST(s.started_at AS BIGINT) > s.started_at THEN 1 ELSE 0 END"
_WITH_LATEST = """flue_conversations c JOIN flue_submissions s
    ON s.uid = c.uid AND s.seq = (SELECT max(seq) FROM flue_submissions l WHERE l.uid = c.uid)"""
# Most conversations have one submission, and need no further look-up.
_COUNT = "CASE WHEN s.seq = 0 THEN 1 ELSE (SELECT count(*) FROM flue_submissions o WHERE o.uid = c.uid) END"
_COST = """CASE WHEN s.seq = 0 AND s.inherited = 0 THEN s.cost ELSE (
    SELECT CASE WHEN count(o.cost) = count(*) THEN coalesce(sum(o.cost), 0.0) END
    FROM flue_submissions o WHERE o.uid = c.uid AND o.inherited = 0) END"""
_STATUS = "CASE WHEN s.waiting = 1 THEN 'waiting' ELSE s.outcome END"
_ID_IF_UNSETTLED = "CASE WHEN s.outcome IS NULL THEN s.id END"


class Filter(Struct, frozen=True):
    agent: str | None = None
    model: str | None = None
    since: float | None = None
    until: float | None = None
    status: Status | None = None
    search: str | None = None


class Summary(Struct, frozen=True, rename="camel", gc=False):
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


class Listing(Struct, frozen=True):
    latest: list[Summary] = []
    total: int = 0
    """How many conversations match, including those past the limit."""


class Spending(Struct, frozen=True):
    """The sums over the submissions that share an agent, a model, a batch key, a day and a status."""

    agent: str
    model: str
    key: str | None
    day: str
    status: Status
    submissions: int
    priced: int
    input_tokens: int
    output_tokens: int
    cached_tokens: int
    known_cost: float
    seconds: float


async def listing(store: Store, wanted: Filter, limit: int | None) -> Listing:
    """The conversations that match, the most recently used first."""
    if wanted.status in UNSETTLED:  # only the locks tell running from interrupted
        found = [summary for summary in await _summaries(store, wanted, None) if summary.outcome == wanted.status]
        return Listing(found[:limit], len(found))
    found = await _summaries(store, wanted, limit)
    if len(found) != limit:
        return Listing(found, len(found))
    where, values = _conditions(wanted, "c.agent", "c.updated_at")
    tables = _WITH_LATEST if wanted.model or wanted.status else "flue_conversations c"
    ((total,),) = await store.query(f"SELECT count(*) FROM {tables} WHERE {where}", values)
    return Listing(found, total)


async def spending(store: Store, wanted: Filter) -> tuple[list[Spending], list[Spending]]:
    """What the submissions used: as a whole, and split by model.

    When split, a submission counts under each of its models, with the tokens and the cost of that model alone. A
    filter that names a model leaves only that model's share in both lists.
    """
    dead = await _dead_submissions(store)
    any_split = bool(await store.query("SELECT 1 FROM flue_model_usage LIMIT 1", {}))
    by_model = await _spending(store, wanted, dead, split=any_split)
    if wanted.model is not None or not any_split:
        return by_model, by_model
    return await _spending(store, wanted, dead, split=False), by_model


async def _spending(store: Store, wanted: Filter, dead: set[str], *, split: bool) -> list[Spending]:
    """The sums, without the submissions that a fork has copied and those whose outer run counts them already."""
    tables = "flue_submissions s"
    if split:
        tables += " LEFT JOIN flue_model_usage u ON u.uid = s.uid AND u.seq = s.seq"

    def column(name: str) -> str:
        return f"CASE WHEN u.uid IS NULL THEN s.{name} ELSE u.{name} END" if split else f"s.{name}"

    where, values = _conditions(wanted, "s.agent", "s.started_at", column("model"))
    tokens = [f"CAST(coalesce(sum({column(f'{kind}_tokens')}), 0) AS BIGINT)" for kind in ("input", "output", "cached")]
    rows = await store.query(
        f"""SELECT s.agent, {column("model")}, NULLIF(s.batch_key, ''), ({_SECOND}) / {_DAY}, s.outcome,
        {_ID_IF_UNSETTLED}, count(*), count({column("cost")}), {", ".join(tokens)},
        coalesce(sum({column("cost")}), 0.0), coalesce(sum(s.seconds), 0.0)
        FROM {tables} WHERE s.inherited = 0 AND s.nested = 0 AND {where} GROUP BY 1, 2, 3, 4, 5, 6""",
        values,
    )
    return [
        Spending(agent, model, key, f"{moment(day * _DAY):%Y-%m-%d}", outcome or _unsettled(id, dead), *figures)
        for agent, model, key, day, outcome, id, *figures in rows
    ]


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
    if not agents:
        raise _not_found(store, id)
    if name is None and len(agents) > 1:
        problem = f"several agents have a conversation {id!r}: {', '.join(agents)}"
        message = f"{problem}. Choose one with {option('name')}"
        raise FlueError("agent_ambiguous", message, {"agents": agents})
    if name is not None and name not in agents:
        message = f"agent {name!r} has no conversation {id!r}; that id belongs to {', '.join(agents)}"
        raise FlueError("agent_instance_not_found", f"{message}. Change {option('name')}")
    return name or agents[0]


async def existing(store: Store, agent: str, id: str) -> Conversation:
    conversation = await store.find(agent, id)
    if conversation is None:
        raise _not_found(store, id)
    return conversation


def moment(at: float) -> datetime:
    return datetime.fromtimestamp(int(at), UTC)


async def _summaries(store: Store, wanted: Filter, limit: int | None) -> list[Summary]:
    dead = await _dead_submissions(store)
    where, values = _conditions(wanted, "c.agent", "c.updated_at")
    rows = await store.query(
        f"""SELECT c.id, c.agent, c.uid, c.title, s.model, {_STATUS}, {_ID_IF_UNSETTLED}, {_COUNT}, {_COST},
        c.created_at, c.updated_at FROM {_WITH_LATEST} WHERE {where}
        ORDER BY c.updated_at DESC {"LIMIT :limit" if limit else ""}""",
        values | {"limit": limit},
    )
    found = []
    for id, agent, uid, title, model, outcome, submission, count, cost, created_at, updated_at in rows:
        status = outcome or _unsettled(submission, dead)
        if cost and count > 1:  # adding floats leaves noise in the last digits
            cost = round(cost, 10)
        created = moment(created_at)
        updated = created if updated_at == created_at else moment(updated_at)
        found.append(Summary(id, agent, uid, title, model, status, count, cost, created, updated))
    return found


async def _dead_submissions(store: Store) -> set[str]:
    """The ids of the submissions whose process died.

    Call this before reading other rows, so that a submission that begins or ends meanwhile is not taken for dead.
    """
    unsettled = await store.query(
        """SELECT c.agent, c.id, s.id FROM flue_submissions s
        JOIN flue_conversations c ON c.uid = s.uid WHERE s.outcome IS NULL""",
        {},
    )
    return {submission for agent, id, submission in unsettled if not await is_owned(store, agent, id)}


def _unsettled(submission: str, dead: set[str]) -> Status:
    return "interrupted" if submission in dead else "running"


def _not_found(store: Store, id: str) -> FlueError:
    message = f"there is no conversation {id!r} in {store.location}; `flue list` shows them"
    return FlueError("agent_instance_not_found", message)


def _conditions(wanted: Filter, agent: str, time: str, model: str = "s.model") -> tuple[str, dict[str, Any]]:
    """A WHERE clause and its values, given the columns that hold the agent, the time and the model."""
    tests = {
        "agent": f"{agent} = :agent",
        "model": f"{model} = :model",
        "since": f"{time} >= :since",
        "until": f"{time} < :until",
        "status": "s.outcome IS NULL" if wanted.status in UNSETTLED else f"{_STATUS} = :status",
        "search": "(lower(c.id) LIKE lower(:search) ESCAPE '!' OR lower(c.title) LIKE lower(:search) ESCAPE '!')",
    }
    values = {name: value for name in tests if (value := getattr(wanted, name)) is not None}
    if wanted.search is not None:
        literal = wanted.search.replace("!", "!!").replace("%", "!%").replace("_", "!_")
        values["search"] = f"%{literal}%"
    return " AND ".join(tests[name] for name in values) or "1 = 1", values
