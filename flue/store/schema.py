"""The tables, and the steps from each format to the next."""

from flue.errors import FlueError
from flue.store.database import Database, Execute

# Step N makes format N. A released step never changes.
MIGRATIONS = [
    (
        """CREATE TABLE flue_conversations (
            uid TEXT PRIMARY KEY, id TEXT NOT NULL, agent TEXT NOT NULL, data TEXT NOT NULL,
            checkpoint INTEGER NOT NULL, created_at DOUBLE PRECISION NOT NULL, updated_at DOUBLE PRECISION NOT NULL,
            UNIQUE (id, agent))""",
        "CREATE INDEX flue_conversations_by_time ON flue_conversations (updated_at)",
        """CREATE TABLE flue_submissions (
            uid TEXT NOT NULL, seq INTEGER NOT NULL, id TEXT NOT NULL, agent TEXT NOT NULL, model TEXT NOT NULL,
            key TEXT, input_digest TEXT, started_at DOUBLE PRECISION NOT NULL,
            outcome TEXT, settled_seq INTEGER, input_tokens BIGINT, output_tokens BIGINT, cached_tokens BIGINT,
            cost DOUBLE PRECISION, seconds DOUBLE PRECISION,
            PRIMARY KEY (uid, seq))""",
        """CREATE TABLE flue_records (
            uid TEXT NOT NULL, seq INTEGER NOT NULL, body TEXT NOT NULL, PRIMARY KEY (uid, seq))""",
    ),
]


async def migrate(database: Database) -> None:
    def read_version(execute: Execute) -> int:
        if not execute("SELECT 1 FROM sqlite_master WHERE name = 'flue_format'"):
            return 0
        version: int = execute("SELECT max(version) FROM flue_format")[0][0]
        if version > len(MIGRATIONS):
            message = f"the store {database.location} is from a newer flue; upgrade, or choose another with --db"
            raise FlueError("store_unavailable", message)
        return version

    def upgrade(execute: Execute) -> None:
        current = read_version(execute)
        execute("CREATE TABLE IF NOT EXISTS flue_format (version INTEGER PRIMARY KEY)")
        for version, statements in enumerate(MIGRATIONS[current:], current + 1):
            for statement in statements:
                execute(statement)
            execute("INSERT INTO flue_format VALUES (:version)", {"version": version})

    if await database.transact(read_version, write=False) < len(MIGRATIONS):
        await database.transact(upgrade, write=True)
