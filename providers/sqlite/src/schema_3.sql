-- `queue/legacy.rs` then moves the rows of cloudbridge_messages into chunks, and drops that table.

INSERT INTO cloudbridge_meta VALUES ('last_tally', 0);

-- The state of up to 128 messages that follow each other in a backlog, or in one group of it.
CREATE TABLE cloudbridge_chunks (
    backlog    INTEGER NOT NULL,
    -- The id of the first message that it ever held. All of its ids have the same `id / 65536`.
    id         INTEGER NOT NULL,
    group_name TEXT,
    -- From when a receive may start here, and with which message. In a group only the oldest chunk
    -- has these, and they stand for the whole group.
    offered_at INTEGER,
    offered_id INTEGER,
    -- In the other chunks of a group: when the last lease on a member ends.
    held_until INTEGER,
    -- 1 once a later chunk was started, which may be gone again. Otherwise nothing looks for one.
    followed   INTEGER NOT NULL DEFAULT 0,
    -- Its counter in cloudbridge_tallies: the row's id times 1024, plus the place in `counts`.
    tally      INTEGER,
    -- Of its members: how many, the greatest id, and the latest due time or end of a lease.
    size       INTEGER NOT NULL,
    last_id    INTEGER NOT NULL,
    latest     INTEGER NOT NULL,
    -- Each message's id, due time, lease, deliveries and attempts, as `queue/member.rs` packs them.
    members    BLOB NOT NULL,
    PRIMARY KEY (backlog, id)
) WITHOUT ROWID;
CREATE INDEX cloudbridge_chunk_offers ON cloudbridge_chunks (backlog, offered_at, offered_id)
WHERE offered_at IS NOT NULL;
CREATE INDEX cloudbridge_chunk_groups ON cloudbridge_chunks (backlog, group_name, id)
WHERE group_name IS NOT NULL;
CREATE INDEX cloudbridge_chunk_holds ON cloudbridge_chunks (backlog, group_name, held_until)
WHERE held_until IS NOT NULL;

-- Acknowledgements that their chunks do not show yet. There is a row for each receive from groups.
CREATE TABLE cloudbridge_tallies (
    id     INTEGER PRIMARY KEY,
    -- A byte for each chunk: how many of its first members are gone, or 255 once it shows that itself.
    counts BLOB NOT NULL
);

-- Bodies whose messages are gone, and which are deleted together soon.
CREATE TABLE cloudbridge_spent (
    -- About how many bytes the bodies of this row and of those before it take.
    total INTEGER PRIMARY KEY,
    -- Ascending, each as a varint of its distance from the one before.
    ids   BLOB NOT NULL
);
