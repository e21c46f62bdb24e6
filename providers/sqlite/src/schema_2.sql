INSERT INTO cloudbridge_meta VALUES ('last_stream', 0);

CREATE TABLE cloudbridge_streams (
    name   TEXT PRIMARY KEY,
    id     INTEGER NOT NULL,
    -- JSON: the retention, and each shard's hashes, parents, last record and closing time.
    layout TEXT NOT NULL
) WITHOUT ROWID;

CREATE TABLE cloudbridge_records (
    stream     INTEGER NOT NULL,
    shard      INTEGER NOT NULL,
    sequence   INTEGER NOT NULL,
    arrived_at INTEGER NOT NULL,
    expires_at INTEGER NOT NULL,
    key        TEXT NOT NULL,
    body       BLOB NOT NULL
);
CREATE UNIQUE INDEX cloudbridge_record_places ON cloudbridge_records (stream, shard, sequence);
CREATE INDEX cloudbridge_record_expiries ON cloudbridge_records (expires_at);
