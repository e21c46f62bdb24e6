-- CloudBridge's queues and key-value store, version 2.
--
-- This only adds, so code that knows only version 1 goes on working, through that version's
-- functions. It rewrites no row and needs no new grant. It can be applied twice, since a listener
-- may have been there before a migration tool.

-- Leases messages. If there is none, one row tells how long until there may be.
--
-- Until a vacuum, the start of the index is a desert of dead entries that grows with each message. So
-- a full batch of an unordered queue comes with a bookmark, from which the next may start.
CREATE OR REPLACE FUNCTION cloudbridge_receive_2(
    queue_name text, most integer, most_bytes bigint, most_of_group integer, lease_ms bigint,
    from_bookmark bigint
) RETURNS TABLE (
    id bigint, sent_at timestamptz, lease bigint, deliveries bigint, failures bigint, solo_runs bigint,
    group_name bytea, headers bytea, body bytea, wait_ms bigint, bookmark bigint
)
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
#variable_conflict use_column
DECLARE
    q cloudbridge_queues := cloudbridge_enter(queue_name);
    t timestamptz := clock_timestamp();
    until timestamptz := t + lease_ms * interval '1 ms';
    heads bigint[];
    chosen tid[];
    since timestamptz := to_timestamp(from_bookmark / 1000.0);
    reached bigint;
BEGIN
    IF q.ordered THEN
        heads := cloudbridge_free_heads(q.id, t, most);
        -- The groups share the room evenly, and no more is read than a few times what fits.
        most_of_group := least(
            most_of_group, most - cardinality(heads) + 1, 4 * most / cardinality(heads)
        );
        chosen := ARRAY(SELECT place FROM (
            SELECT place, sum(size) OVER (ORDER BY round, turn) - size AS before
            FROM unnest(heads) WITH ORDINALITY AS head (id, turn),
            LATERAL (SELECT group_name AS g FROM cloudbridge_messages WHERE id = head.id LIMIT 1) AS its,
            LATERAL (
                SELECT place, size, row_number() OVER run AS round, max(due_at) OVER run AS due_at
                FROM (
                    SELECT ctid AS place, id, size, due_at FROM cloudbridge_messages
                    WHERE queue = q.id AND group_name BETWEEN its.g AND its.g AND id >= head.id
                    ORDER BY group_name, id LIMIT most_of_group
                ) AS members WINDOW run AS (ORDER BY id)
            ) AS member
            WHERE due_at <= t ORDER BY round, turn LIMIT most
        ) AS sized WHERE before < most_bytes);
    ELSE
        LOOP
            SELECT array_agg(place) FILTER (WHERE before < most_bytes),
                CASE WHEN count(*) = most THEN floor(extract(epoch FROM min(offered_at)) * 1000) END
            INTO chosen, reached FROM (
                SELECT place, offered_at, sum(size) OVER (ROWS UNBOUNDED PRECEDING) - size AS before
                FROM (
                    SELECT ctid AS place, offered_at, size FROM cloudbridge_messages
                    WHERE queue = q.id AND offered_at BETWEEN coalesce(since, '-infinity') AND t
                    ORDER BY offered_at, id LIMIT most FOR UPDATE SKIP LOCKED
                ) AS offers
            ) AS sized;
            EXIT WHEN reached IS NOT NULL OR since IS NULL;
            since := NULL;
        END LOOP;
    END IF;

    RETURN QUERY UPDATE cloudbridge_messages
    SET leased_until = until, lease = lease + 1, deliveries = deliveries + 1,
        offered_at = CASE WHEN NOT q.ordered OR id = ANY (heads) THEN until END
    WHERE ctid = ANY (chosen)
    RETURNING id, sent_at, lease, deliveries, failures, solo_runs, group_name, headers, body,
        NULL::bigint, reached;
    IF NOT FOUND THEN
        wait_ms := (
            SELECT ceil(extract(epoch FROM offered_at - t) * 1000) FROM cloudbridge_messages
            WHERE queue = q.id AND offered_at IS NOT NULL ORDER BY offered_at LIMIT 1
        );
        RETURN NEXT;
    END IF;

    -- Senders leave this to us, because they may hold their locks for long.
    DELETE FROM cloudbridge_deduplication WHERE ctid = ANY (ARRAY(
        SELECT ctid FROM cloudbridge_deduplication WHERE expires_at <= t
        ORDER BY expires_at LIMIT 100 + 2 * most FOR UPDATE SKIP LOCKED
    ));
END $$;

-- Applies one action to each of `ids`, which are sorted and distinct, and returns those whose lease
-- still held. The actions: 0 acknowledges, 1 extends, 2 gives back, 3 gives back without counting.
-- Those that keep the message also store its new counts, unless these are -1 or left out.
CREATE OR REPLACE FUNCTION cloudbridge_settle_2(
    queue_name text, notifies boolean,
    ids bigint[], leases bigint[], actions smallint[], times_ms bigint[], groups bytea[],
    new_failures bigint[], new_solo_runs bigint[]
) RETURNS bigint[]
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    q cloudbridge_queues := cloudbridge_enter(queue_name);
    t timestamptz := clock_timestamp();
    acks bigint[];
    others bigint[];
    done bigint[];
    heads bigint[];
    free timestamptz[];
BEGIN
    SELECT array_agg(id) FILTER (WHERE action = 0), array_agg(id) FILTER (WHERE action > 0)
    INTO acks, others FROM unnest(ids, actions) AS entry (id, action);

    WITH gone AS (
        DELETE FROM cloudbridge_messages
        WHERE id = ANY (acks) AND lease = leases[width_bucket(id, ids)] AND leased_until IS NOT NULL
        RETURNING id
    ) SELECT array_agg(id) INTO done FROM gone;

    IF others IS NOT NULL THEN
        WITH changed AS (
            UPDATE cloudbridge_messages
            SET (leased_until, due_at, deliveries, offered_at, failures, solo_runs) = (
                SELECT until, due, deliveries - (action = 3)::integer,
                    CASE WHEN q.ordered THEN offered_at ELSE coalesce(until, due) END,
                    coalesce(nullif(new_failures[n], -1), failures),
                    coalesce(nullif(new_solo_runs[n], -1), solo_runs)
                FROM width_bucket(id, ids) AS n,
                LATERAL (SELECT actions[n], t + times_ms[n] * interval '1 ms') AS entry (action, at),
                LATERAL (SELECT CASE WHEN action = 1 THEN at END,
                                CASE WHEN action > 1 AND at > t THEN at ELSE due_at END
                ) AS state (until, due)
            )
            WHERE id = ANY (others) AND lease = leases[width_bucket(id, ids)]
                AND leased_until IS NOT NULL
            RETURNING id
        ) SELECT done || array_agg(id) INTO done FROM changed;
    END IF;

    IF q.ordered THEN
        SELECT array_agg(id ORDER BY id), array_agg(free_at ORDER BY id) INTO heads, free
        FROM unnest(groups) AS g, cloudbridge_head(q.id, g, t)
        WHERE offered_at IS DISTINCT FROM free_at;
        UPDATE cloudbridge_messages SET offered_at = free[width_bucket(id, heads)]
        WHERE id = ANY (heads);
    END IF;

    IF notifies AND (1 < ANY (actions) OR t >= ANY (free)) THEN
        PERFORM pg_notify('cloudbridge_queues', queue_name);
    END IF;
    RETURN coalesce(done, '{}');
END $$;

-- This comes last, because every call waits from when it asks for its locks until it commits.
DO $$
DECLARE
    callers_timeout text := current_setting('lock_timeout');
BEGIN
    -- Just long enough for an autovacuum to give way, which by default it does after a second.
    SET LOCAL lock_timeout = '1500ms';

    -- The last migration that was applied. `version` is the oldest whose code can use the tables.
    ALTER TABLE cloudbridge_schema ADD COLUMN IF NOT EXISTS migrated_to integer NOT NULL DEFAULT 2;

    -- In both, NULL means 0 and takes no room.
    ALTER TABLE cloudbridge_messages
        -- How often a handler has failed on the message.
        ADD COLUMN IF NOT EXISTS failures bigint,
        -- How often in a row it was started alone, on suspicion of killing the process, and did
        -- not finish.
        ADD COLUMN IF NOT EXISTS solo_runs bigint;

    PERFORM set_config('lock_timeout', callers_timeout, true);
END $$;
