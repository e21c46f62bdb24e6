-- CloudBridge's queues and key-value store, version 1.

CREATE TABLE cloudbridge_schema (version integer NOT NULL);
INSERT INTO cloudbridge_schema VALUES (1);

CREATE TABLE cloudbridge_queues (
    name    text PRIMARY KEY,
    id      integer GENERATED ALWAYS AS IDENTITY,
    ordered boolean NOT NULL
);

-- Message ids and the versions of keys.
CREATE SEQUENCE cloudbridge_numbers;

-- Groups, deduplication ids and keys are UTF-8 in a bytea, because they may hold NUL.
CREATE TABLE cloudbridge_messages (
    id           bigint PRIMARY KEY,
    sent_at      timestamptz NOT NULL,
    -- A lease leaves this alone, so a message that is given back at once keeps its place.
    due_at       timestamptz NOT NULL,
    -- From when a receive may start here. The oldest message of a group always has this, and it
    -- stands for the whole group. A sender cannot know which is the oldest without waiting for other
    -- transactions, so it offers its own first, and a receive withdraws the offer if it is wrong.
    offered_at   timestamptz,
    -- Stays set after it has passed: the receipt is good until the next delivery.
    leased_until timestamptz,
    -- The number of the latest lease. Unlike deliveries, it never goes down.
    lease        bigint NOT NULL DEFAULT 0,
    deliveries   bigint NOT NULL DEFAULT 0,
    queue        integer NOT NULL,
    size         integer NOT NULL,
    group_name   bytea,
    -- A JSON object in UTF-8, or NULL for none.
    headers      bytea,
    body         bytea NOT NULL
) WITH (
    -- Dead rows gather where receives look, however small a share of the table they are.
    autovacuum_vacuum_scale_factor = 0,
    autovacuum_vacuum_threshold = 10000,
    vacuum_index_cleanup = on
);
CREATE INDEX cloudbridge_offers ON cloudbridge_messages (queue, offered_at, id)
WHERE offered_at IS NOT NULL;
CREATE INDEX cloudbridge_group_members ON cloudbridge_messages (queue, group_name, id)
WHERE group_name IS NOT NULL;
CREATE INDEX cloudbridge_group_leases ON cloudbridge_messages (queue, group_name, leased_until)
WHERE group_name IS NOT NULL AND leased_until IS NOT NULL;

CREATE TABLE cloudbridge_deduplication (
    message    bigint NOT NULL,
    expires_at timestamptz NOT NULL,
    queue      integer NOT NULL,
    key        bytea NOT NULL,
    PRIMARY KEY (queue, key)
);
CREATE INDEX cloudbridge_deduplication_expiries ON cloudbridge_deduplication (expires_at);

CREATE TABLE cloudbridge_kv (
    version    bigint NOT NULL,
    expires_at timestamptz,
    table_name text NOT NULL,
    key        bytea NOT NULL,
    value      bytea NOT NULL,
    PRIMARY KEY (table_name, key)
);
CREATE INDEX cloudbridge_kv_expiries ON cloudbridge_kv (expires_at) WHERE expires_at IS NOT NULL;

-- Each call of the driver is one function, so it is one round trip, and a client that stalls holds no
-- lock. Statistics mislead about a table that fills and empties. So the functions turn off every plan
-- but the intended index scan, write `BETWEEN g AND g` where `= g` would let the primary key serve the
-- order, and find a row's arguments with `width_bucket` on sorted ids, not with a join.

-- Finds a queue. Receives and settles of an ordered queue take turns from here to their commit.
CREATE FUNCTION cloudbridge_enter(queue_name text) RETURNS cloudbridge_queues
LANGUAGE plpgsql AS $$
DECLARE
    q cloudbridge_queues;
BEGIN
    SELECT * INTO q FROM cloudbridge_queues WHERE name = queue_name;
    IF NOT FOUND THEN
        RAISE EXCEPTION 'there is no queue %', queue_name USING ERRCODE = 'CB404';
    ELSIF q.ordered THEN
        PERFORM pg_advisory_xact_lock('cloudbridge_messages'::regclass::oid::integer, q.id);
    END IF;
    RETURN q;
END $$;

-- A group's oldest message, and from when the group can be received.
CREATE FUNCTION cloudbridge_head(q integer, g bytea, t timestamptz)
RETURNS TABLE (id bigint, offered_at timestamptz, free_at timestamptz)
LANGUAGE sql STABLE AS $$
    SELECT id, offered_at, greatest(due_at, (
        SELECT leased_until FROM cloudbridge_messages
        WHERE queue = q AND group_name = g AND leased_until > t ORDER BY leased_until DESC LIMIT 1
    ))
    FROM cloudbridge_messages WHERE queue = q AND group_name BETWEEN g AND g
    ORDER BY group_name, id LIMIT 1
$$;

-- Returns the ids; none if the queue is of the other kind, and NULL if there is no such queue. Neither
-- is an exception, which would end the transaction of the application that this may be part of.
CREATE FUNCTION cloudbridge_send(
    queue_name text, is_ordered boolean, notifies boolean, window_ms bigint,
    keys bytea[], groups bytea[], delays_ms bigint[], sizes integer[],
    all_headers bytea[], bodies bytea[]
) RETURNS bigint[]
LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    q cloudbridge_queues;
    t timestamptz := clock_timestamp();
    new_ids bigint[];
    ids bigint[];
BEGIN
    -- A deletion of the queue waits for this lock, and so leaves no message behind.
    PERFORM pg_advisory_xact_lock_shared('cloudbridge_queues'::regclass::oid::integer, id)
    FROM cloudbridge_queues WHERE name = queue_name;
    SELECT * INTO q FROM cloudbridge_queues WHERE name = queue_name;
    IF NOT FOUND THEN
        RETURN NULL;
    ELSIF q.ordered <> is_ordered THEN
        RETURN '{}';
    END IF;

    new_ids := ARRAY(SELECT nextval('cloudbridge_numbers') FROM unnest(sizes));
    ids := new_ids;
    IF cardinality(array_remove(keys, NULL)) > 0 THEN
        INSERT INTO cloudbridge_deduplication AS known (queue, key, message, expires_at)
        SELECT DISTINCT ON (key) q.id, key, sent.id, t + window_ms * interval '1 ms'
        FROM unnest(keys, new_ids) AS sent (key, id) WHERE key IS NOT NULL ORDER BY key, sent.id
        ON CONFLICT (queue, key) DO UPDATE
        SET message = excluded.message, expires_at = excluded.expires_at WHERE known.expires_at <= t;

        ids := ARRAY(
            SELECT coalesce(
                (SELECT message FROM cloudbridge_deduplication WHERE queue = q.id AND key = sent.key),
                sent.id
            ) FROM unnest(keys, new_ids) AS sent (key, id)
        );
    END IF;

    INSERT INTO cloudbridge_messages
        (id, sent_at, due_at, offered_at, queue, size, group_name, headers, body)
    SELECT id, t, t + delay_ms * interval '1 ms',
        CASE WHEN NOT q.ordered OR id = ANY (ARRAY(
            SELECT min(id) FROM unnest(new_ids, ids, groups) AS sent (id, first_id, g)
            WHERE id = first_id GROUP BY g
        )) THEN t + delay_ms * interval '1 ms' END,
        q.id, size, g, headers, body
    FROM unnest(new_ids, ids, delays_ms, sizes, groups, all_headers, bodies)
        AS sent (id, first_id, delay_ms, size, g, headers, body)
    WHERE id = first_id;

    IF notifies THEN
        PERFORM pg_notify('cloudbridge_queues', queue_name);
    END IF;
    RETURN ids;
END $$;

-- The oldest message of up to `most` groups that can be received. It mends the wrong offers that it
-- meets, up to a few thousand in one call.
CREATE FUNCTION cloudbridge_free_heads(q integer, t timestamptz, most integer) RETURNS bigint[]
LANGUAGE plpgsql AS $$
DECLARE
    heads bigint[];
    wrong bigint[];
    mended timestamptz[];
BEGIN
    FOR pass IN 0..5 LOOP
        SELECT array_agg(id ORDER BY offered_at, id) FILTER (WHERE is_head AND free_at <= t),
               array_agg(id ORDER BY id) FILTER (WHERE NOT is_head OR free_at > t),
               array_agg(CASE WHEN is_head THEN free_at END ORDER BY id)
                   FILTER (WHERE NOT is_head OR free_at > t)
        INTO heads, wrong, mended
        FROM (
            SELECT offer.id, offer.offered_at, offer.id = head.id AS is_head, head.free_at
            FROM (
                SELECT id, offered_at, group_name FROM cloudbridge_messages
                WHERE queue = q AND offered_at <= t
                ORDER BY offered_at, id LIMIT least(most << 2 * pass, 1000)
            ) AS offer, cloudbridge_head(q, offer.group_name, t) AS head
        ) AS examined;
        EXIT WHEN wrong IS NULL;
        UPDATE cloudbridge_messages SET offered_at = mended[width_bucket(id, wrong)]
        WHERE id = ANY (wrong);
        EXIT WHEN cardinality(heads) >= most;
    END LOOP;
    RETURN heads[:most];
END $$;

-- Leases messages. If there is none, one row tells how long until there may be.
--
-- Until a vacuum, the start of the index is a desert of dead entries that grows with each message. So
-- a full batch of an unordered queue comes with a bookmark, from which the next may start.
CREATE FUNCTION cloudbridge_receive(
    queue_name text, most integer, most_bytes bigint, most_of_group integer, lease_ms bigint,
    from_bookmark bigint
) RETURNS TABLE (
    id bigint, sent_at timestamptz, lease bigint, deliveries bigint,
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
    RETURNING id, sent_at, lease, deliveries, group_name, headers, body, NULL::bigint, reached;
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

-- Leases those of `ids` that are free, out of turn. The next receive mends their groups' offers.
CREATE FUNCTION cloudbridge_pick(queue_name text, ids bigint[], lease_ms bigint)
RETURNS SETOF cloudbridge_messages
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    q cloudbridge_queues := cloudbridge_enter(queue_name);
    t timestamptz := clock_timestamp();
    until timestamptz := t + lease_ms * interval '1 ms';
BEGIN
    RETURN QUERY UPDATE cloudbridge_messages
    SET leased_until = until, lease = lease + 1, deliveries = deliveries + 1,
        offered_at = CASE WHEN q.ordered THEN offered_at ELSE until END
    WHERE id = ANY (ARRAY(
        SELECT id FROM cloudbridge_messages
        WHERE id = ANY (ids) AND queue = q.id AND coalesce(leased_until, due_at) <= t
        FOR UPDATE SKIP LOCKED
    ))
    RETURNING *;
END $$;

-- Applies one action to each of `ids`, which are sorted and distinct, and returns those whose lease
-- still held. The actions: 0 acknowledges, 1 extends, 2 gives back, 3 gives back without counting.
CREATE FUNCTION cloudbridge_settle(
    queue_name text, notifies boolean,
    ids bigint[], leases bigint[], actions smallint[], times_ms bigint[], groups bytea[],
    replaced bigint[], sizes integer[], all_headers bytea[], bodies bytea[]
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
            UPDATE cloudbridge_messages SET (leased_until, due_at, deliveries, offered_at) = (
                SELECT until, due, deliveries - (action = 3)::integer,
                    CASE WHEN q.ordered THEN offered_at ELSE coalesce(until, due) END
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

    FOR n IN 1..cardinality(replaced) LOOP
        UPDATE cloudbridge_messages SET size = sizes[n], headers = all_headers[n], body = bodies[n]
        WHERE id = replaced[n] AND replaced[n] = ANY (done);
    END LOOP;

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

-- Empties a queue, and with `is_for_good` deletes it.
CREATE FUNCTION cloudbridge_empty(queue_name text, is_for_good boolean) RETURNS void
LANGUAGE plpgsql SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    q cloudbridge_queues := cloudbridge_enter(queue_name);
BEGIN
    IF is_for_good THEN
        PERFORM pg_advisory_xact_lock('cloudbridge_queues'::regclass::oid::integer, q.id);
        DELETE FROM cloudbridge_queues WHERE name = queue_name;
        DELETE FROM cloudbridge_deduplication WHERE queue = q.id;
    END IF;
    DELETE FROM cloudbridge_messages
    WHERE queue = q.id AND (offered_at IS NOT NULL OR group_name IS NOT NULL);
END $$;
