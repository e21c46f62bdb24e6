-- Returns the ids; none if the queue is of the other kind, and NULL if there is no such queue. Neither
-- is an exception, which would end the transaction of the application that this may be part of.
CREATE OR REPLACE FUNCTION cloudbridge_send(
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
    -- A deletion of the queue waits for this lock, and so leaves no message behind. Receives tell by
    -- it which ids may still be committed, so it comes before any is drawn.
    PERFORM pg_advisory_xact_lock_shared('cloudbridge_queues'::regclass::oid::integer, id)
    FROM cloudbridge_queues WHERE name = queue_name;
    SELECT * INTO q FROM cloudbridge_queues WHERE name = queue_name;
    IF NOT FOUND THEN
        RETURN NULL;
    ELSIF q.ordered <> is_ordered THEN
        RETURN '{}';
    END IF;

    new_ids := '{}';
    FOR n IN 1..cardinality(sizes) LOOP
        new_ids[n] := nextval('cloudbridge_numbers');
    END LOOP;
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

    -- Unlike one in FROM, an `unnest` here copies no body.
    INSERT INTO cloudbridge_stored (id, sent_at, due_at, queue, size, group_name, headers, body)
    SELECT id, t, t + delay_ms * interval '1 ms', q.id, size, g, headers, body
    FROM (
        SELECT unnest(new_ids), unnest(ids), unnest(delays_ms), unnest(sizes), unnest(groups),
            unnest(all_headers), unnest(bodies)
    ) AS sent (id, first_id, delay_ms, size, g, headers, body)
    WHERE id = first_id;

    IF NOT q.ordered AND ids = new_ids AND 0 = ALL (delays_ms) THEN
        PERFORM cloudbridge_put(q.id, 'offer', t, true, ids, NULL, NULL);
    ELSE
        PERFORM cloudbridge_announce(q, t, array_agg(id), array_agg(g), NULL,
            array_agg(t + delay_ms * interval '1 ms'))
        FROM unnest(new_ids, ids, delays_ms, groups) AS sent (id, first_id, delay_ms, g)
        WHERE id = first_id;
    END IF;

    IF notifies THEN
        PERFORM pg_notify('cloudbridge_queues', queue_name);
    END IF;
    RETURN ids;
END $$;

