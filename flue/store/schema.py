"""The tables, and the steps from each format to the next."""

from collections.abc import Callable, Sequence

from flue.store.database import Database, Execute, damaged, unavailable


def _drop_attachments_from_titles(execute: Execute) -> None:
    """Format 1 made a title from the message and its attachments, and cut it at any point."""
    marker = "<attachment name="
    for uid, title in execute("SELECT uid, title FROM flue_conversations WHERE title LIKE :like", {"like": "%<%"}):
        message, found, _ = title.partition(marker)
        if not found:
            message, bracket, rest = title.rpartition("<")
            found = rest.endswith("…") and marker.startswith(bracket + rest[:-1])
        if found:
            row = {"uid": uid, "title": message.rstrip()}
            execute("UPDATE flue_conversations SET title = :title WHERE uid = :uid", row)


# Step N makes format N, by statements and functions. A released step never changes.
MIGRATIONS: list[Sequence[str | Callable[[Execute], None]]] = [
    (
        """CREATE TABLE flue_conversations (
            uid TEXT PRIMARY KEY, id TEXT NOT NULL, agent TEXT NOT NULL, data TEXT NOT NULL,
            checkpoint INTEGER NOT NULL, created_at DOUBLE PRECISION NOT NULL, updated_at DOUBLE PRECISION NOT NULL,
            title TEXT NOT NULL DEFAULT '', UNIQUE (id, agent))""",
        "CREATE INDEX flue_conversations_by_time ON flue_conversations (updated_at)",
        """CREATE TABLE flue_submissions (
            uid TEXT NOT NULL, seq INTEGER NOT NULL, id TEXT NOT NULL, agent TEXT NOT NULL, model TEXT NOT NULL,
            key TEXT, input_digest TEXT, started_at DOUBLE PRECISION NOT NULL,
            outcome TEXT, settled_seq INTEGER, input_tokens BIGINT, output_tokens BIGINT, cached_tokens BIGINT,
            cost DOUBLE PRECISION, seconds DOUBLE PRECISION, inherited INTEGER NOT NULL DEFAULT 0,
            PRIMARY KEY (uid, seq))""",
        """CREATE TABLE flue_records (
            uid TEXT NOT NULL, seq INTEGER NOT NULL, body TEXT NOT NULL, PRIMARY KEY (uid, seq))""",
    ),
    (
        "ALTER TABLE flue_submissions ADD COLUMN terms TEXT",
        "ALTER TABLE flue_submissions ADD COLUMN batch_key TEXT",
        "ALTER TABLE flue_submissions ADD COLUMN nested INTEGER NOT NULL DEFAULT 0",
        "ALTER TABLE flue_submissions ADD COLUMN waiting INTEGER NOT NULL DEFAULT 0",
        "CREATE INDEX flue_submissions_by_key ON flue_submissions (uid, key, seq) WHERE key IS NOT NULL",
        """CREATE TABLE flue_model_usage (
            uid TEXT NOT NULL, seq INTEGER NOT NULL, model TEXT NOT NULL, input_tokens BIGINT NOT NULL,
            output_tokens BIGINT NOT NULL, cached_tokens BIGINT NOT NULL, cost DOUBLE PRECISION,
            PRIMARY KEY (uid, seq, model))""",
        """CREATE TABLE flue_batches (
            agent TEXT NOT NULL, key TEXT NOT NULL, binding TEXT NOT NULL, PRIMARY KEY (agent, key))""",
        _drop_attachments_from_titles,
    ),
]

_TABLES = {
    "sqlite": "SELECT name FROM sqlite_master WHERE type = 'table'",
    "postgresql": "SELECT relname FROM pg_class WHERE relname = 'flue_format' AND pg_table_is_visible(oid)",
}
_FORBIDDEN_SCHEMAS = """SELECT nspname FROM pg_class c JOIN pg_namespace n ON n.oid = c.relnamespace
    WHERE relname = 'flue_format' AND NOT has_schema_privilege(n.oid, 'USAGE')"""


async def migrate(database: Database, *, create: bool = True) -> bool:
    """Bring the store to the current format, or refuse it without a write. Says whether there is a store."""

    def read_version(execute: Execute) -> int:
        tables = [name for (name,) in execute(_TABLES[database.dialect])]
        if "flue_format" not in tables:
            if tables and not database.shared:
                raise unavailable(database.location, "is another program's database", "Move it away")
            return 0
        ((version,),) = execute("SELECT max(version) FROM flue_format")
        if not isinstance(version, int) or version < 1:
            raise damaged(database.location, "it has no format version")
        if version > len(MIGRATIONS):
            problem = f"is from a newer flue (format {version}; this one reads up to {len(MIGRATIONS)})"
            raise unavailable(database.location, problem, "Upgrade flue")
        return version

    def upgrade(execute: Execute) -> None:
        if database.dialect == "postgresql":  # SQLite has one writer at a time as it is
            execute("SELECT pg_advisory_xact_lock(hashtextextended('flue_format', 0))")
        current = read_version(execute)
        if not current:
            execute("CREATE TABLE flue_format (version INTEGER PRIMARY KEY)")
        for version, changes in enumerate(MIGRATIONS[current:], current + 1):
            for change in changes:
                if isinstance(change, str):
                    execute(change)
                else:
                    change(execute)
            execute("INSERT INTO flue_format VALUES (:version)", {"version": version})

    found = await database.transact(read_version, write=False)
    if not (found or create):
        if database.dialect == "postgresql":
            for (schema,) in await database.transact(lambda execute: execute(_FORBIDDEN_SCHEMAS), write=False):
                raise unavailable(database.location, f"is in the schema {schema}, which this user may not use")
        return False
    if found < len(MIGRATIONS):
        await database.transact(upgrade, write=True)
    return True
