-- CloudBridge's queues and key-value store, version 2. Apply it in one transaction. It can be applied
-- twice, since a listener may have been there before a migration tool.
--
-- A message that succeeds at once is inserted, read and deleted, and never updated. What is offered or
-- leased is written down for many messages at a time, in a run.

DO $$
DECLARE
    callers_timeout text := current_setting('lock_timeout');
BEGIN
    IF (SELECT relkind = 'v' FROM pg_class WHERE oid = 'cloudbridge_messages'::regclass) THEN
        RETURN;
    ELSIF current_setting('transaction_isolation') <> 'read committed'
        AND EXISTS (SELECT FROM cloudbridge_queues)
    THEN
        RAISE EXCEPTION 'apply this under READ COMMITTED, or it would miss the latest messages';
    END IF;

    -- Just long enough for an autovacuum to give way, which by default it does after a second.
    SET LOCAL lock_timeout = '1500ms';
    -- The last migration that was applied. `version` is the oldest whose code may open the tables.
    ALTER TABLE cloudbridge_schema ADD COLUMN migrated_to integer NOT NULL DEFAULT 2;
    -- `lease`, `leased_until` and `deliveries` leave out a lease that is in a run. They take it over
    -- when it is extended or has run out. `lease` is also renewed when the message is given back.
    ALTER TABLE cloudbridge_messages RENAME TO cloudbridge_stored;
    PERFORM set_config('lock_timeout', callers_timeout, true);

    -- In both, NULL means 0 and takes no room.
    ALTER TABLE cloudbridge_stored
        -- How often a handler has failed on the message.
        ADD COLUMN failures bigint,
        -- How often in a row it was started alone, on suspicion of killing the process, and did
        -- not finish.
        ADD COLUMN solo_runs bigint;
    -- The condition is always true. It keeps a lookup by id alone from scanning this whole index,
    -- which the planner prefers while it is smaller than the primary key.
    CREATE INDEX cloudbridge_queue_members ON cloudbridge_stored (queue, id) WHERE queue IS NOT NULL;

    -- An offer has messages, or on an ordered queue the tokens of groups, that can be received from
    -- `at` on. A notice has groups to be reviewed then. A lease has one receive's messages until then.
    CREATE TYPE cloudbridge_kind AS ENUM ('offer', 'notice', 'lease');
    CREATE TABLE cloudbridge_runs (
        at           timestamptz NOT NULL,
        number       bigint NOT NULL DEFAULT nextval('cloudbridge_numbers'),
        -- With this a receive finds the runs that were committed since its last look.
        writer       xid8 NOT NULL DEFAULT pg_current_xact_id(),
        queue        integer NOT NULL,
        kind         cloudbridge_kind NOT NULL,
        -- Whether `at` only gives its place, so that it is due even if the clock is set back.
        is_immediate boolean NOT NULL DEFAULT false,
        -- Of a lease: whether a message has left it and stayed in the queue.
        has_returns  boolean NOT NULL DEFAULT false,
        -- Of a lease: a bit for each of `ids`, which is set while the run holds that message.
        held         bit varying,
        -- Of a lease: the bit of each group's last message.
        tails        bit varying,
        ids          bigint[],
        groups       bytea[],
        -- For each message of an offer, the `lease` that it had then, where NULL is 0; with any other,
        -- the offer is out of date. For each group its floor, or NULL where a notice has no token.
        marks        bigint[],
        -- Of a lease: each group's first id, and the places in `ids` that it has.
        firsts       bigint[],
        spans        int4range[],
        PRIMARY KEY (queue, kind, at, number)
    ) WITH (
        autovacuum_vacuum_scale_factor = 0,
        autovacuum_vacuum_threshold = 2000,
        vacuum_index_cleanup = on
    );
    CREATE INDEX cloudbridge_run_writers ON cloudbridge_runs (queue, writer);
    -- They do not live long enough to repay compression.
    ALTER TABLE cloudbridge_runs
        ALTER ids SET STORAGE EXTERNAL, ALTER groups SET STORAGE EXTERNAL,
        ALTER marks SET STORAGE EXTERNAL, ALTER firsts SET STORAGE EXTERNAL,
        ALTER spans SET STORAGE EXTERNAL;

    -- A group has one token, and only a receive that has taken it may lease the group's messages. The
    -- token passes from run to run while there is work, and otherwise rests here.
    CREATE TABLE cloudbridge_groups (
        -- Each change raises it, so a lookup meets the live version before all the dead ones.
        turn     bigint NOT NULL DEFAULT nextval('cloudbridge_numbers'),
        -- No message of the group has a lower id, or ever will, so a lookup can start here.
        floor    bigint NOT NULL,
        -- When a notice will have the group reviewed. NULL while its token is in a run.
        wakes_at timestamptz,
        queue    integer NOT NULL,
        name     bytea NOT NULL,
        PRIMARY KEY (queue, name, turn)
    );

    -- What a receive returns: a row for each message, and one without an id for the call as a whole.
    CREATE TYPE cloudbridge_delivery AS (
        id bigint, deliveries bigint, sent_at timestamptz, group_name bytea, headers bytea,
        body bytea, failures bigint, solo_runs bigint,
        table_oid bigint, lease bigint, leased_until timestamptz, ids bigint[],
        wait_ms bigint, era text, seen text, starts timestamptz[]
    );

    -- The messages whose lease is in a run.
    CREATE VIEW cloudbridge_held AS
    SELECT queue, id, at AS leased_until
    FROM cloudbridge_runs, unnest(ids) WITH ORDINALITY AS member (id, place)
    WHERE kind = 'lease' AND get_bit(held, place::integer - 1) = 1;

    -- Every message with its true state, for people and other programs to read.
    CREATE VIEW cloudbridge_messages AS
    SELECT id, sent_at, due_at, coalesce(run_until, leased_until, due_at) AS offered_at,
        coalesce(run_until, leased_until) AS leased_until,
        deliveries + (run_until IS NOT NULL)::integer AS deliveries,
        failures, solo_runs, queue, size, group_name, headers, body
    FROM (
        -- Unlike a join, this is quick whatever the statistics say.
        SELECT id, sent_at, due_at, leased_until, deliveries, failures, solo_runs, queue, size,
            group_name, headers, body, ((
                SELECT jsonb_object_agg(held.id, held.leased_until) FROM cloudbridge_held AS held
                WHERE held.queue = ANY (ARRAY(SELECT q.id FROM cloudbridge_queues AS q))
            ) ->> id::text)::timestamptz AS run_until
        FROM cloudbridge_stored
    ) AS stored;
END $$;

-- Each call of the driver is one function, so it is one round trip. Statistics mislead about a table
-- that fills and empties. So those functions turn off every plan but the intended index scan, ask for
-- orders that only the intended index has, and write `BETWEEN x AND x` where `= x` would void the order.

-- Finds a queue. Receives and settles run side by side; a call that `is_alone` waits for them all.
CREATE OR REPLACE FUNCTION cloudbridge_enter(queue_name text, is_alone boolean)
RETURNS cloudbridge_queues
LANGUAGE plpgsql AS $$
DECLARE
    q cloudbridge_queues;
    locks integer := 'cloudbridge_stored'::regclass::oid::integer;
BEGIN
    SELECT * INTO q FROM cloudbridge_queues WHERE name = queue_name AND CASE
        WHEN name <> queue_name THEN false
        WHEN is_alone THEN pg_advisory_xact_lock(locks, id) IS NOT NULL
        ELSE pg_advisory_xact_lock_shared(locks, id) IS NOT NULL
    END;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'there is no queue %', queue_name USING ERRCODE = 'CB404';
    END IF;
    RETURN q;
END $$;

