-- The calls of version 1. Services that share these tables cannot all be deployed at once, and one
-- that upgrades them must not stop the others. These callers keep each lease in its message's row.

CREATE OR REPLACE FUNCTION cloudbridge_receive(
    queue_name text, most integer, most_bytes bigint, most_of_group integer, lease_ms bigint,
    from_bookmark bigint
) RETURNS TABLE (
    id bigint, sent_at timestamptz, lease bigint, deliveries bigint,
    group_name bytea, headers bytea, body bytea, wait_ms bigint, bookmark bigint
)
LANGUAGE plpgsql
SET enable_seqscan = off SET jit = off SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    run record;
    size integer;
BEGIN
    FOR pass IN 1..10 LOOP
        SELECT it.ids, it.lease, it.leased_until, it.wait_ms INTO run FROM cloudbridge_receive_2(
            queue_name, most, most_bytes, most, most_of_group, lease_ms, NULL, NULL, NULL, NULL, 0
        ) AS it WHERE it.id IS NULL;
        EXIT WHEN run.wait_ms IS DISTINCT FROM 0;
    END LOOP;
    IF run.ids IS NULL THEN
        wait_ms := run.wait_ms;
        RETURN NEXT;
        RETURN;
    END IF;
    -- Extending a lease moves it from its run to the rows.
    size := cardinality(run.ids);
    PERFORM cloudbridge_settle_2(queue_name, false, run.ids, ARRAY[run.lease], ARRAY[run.leased_until],
        ARRAY[size], ARRAY[repeat('1', size)], '{true}', NULL,
        ARRAY(SELECT unnest(run.ids) ORDER BY 1), array_fill(run.lease, ARRAY[size]),
        array_fill(1::smallint, ARRAY[size]), array_fill(lease_ms, ARRAY[size]),
        NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);
    RETURN QUERY SELECT it.id, it.sent_at, it.lease, it.deliveries, it.group_name, it.headers, it.body,
        NULL::bigint, NULL::bigint
    FROM cloudbridge_stored AS it WHERE it.id = ANY (run.ids);
END $$;

CREATE OR REPLACE FUNCTION cloudbridge_pick(queue_name text, ids bigint[], lease_ms bigint)
RETURNS SETOF cloudbridge_stored
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    picked bigint[] := ARRAY(SELECT id FROM cloudbridge_pick_2(queue_name, $2, lease_ms));
BEGIN
    RETURN QUERY SELECT * FROM cloudbridge_stored WHERE id = ANY (picked);
END $$;

CREATE OR REPLACE FUNCTION cloudbridge_settle(
    queue_name text, notifies boolean,
    ids bigint[], leases bigint[], actions smallint[], times_ms bigint[], groups bytea[],
    replaced bigint[], sizes integer[], all_headers bytea[], bodies bytea[]
) RETURNS bigint[]
LANGUAGE plpgsql SET enable_seqscan = off SET jit = off AS $$
DECLARE
    done bigint[];
BEGIN
    SELECT ARRAY(SELECT unnest(ids) EXCEPT SELECT unnest(lost)) INTO done
    FROM (
        SELECT array_agg(n::integer), array_agg(id) FILTER (WHERE action = 0),
            array_agg(id) FILTER (WHERE action > 0), array_agg(lease) FILTER (WHERE action > 0),
            array_agg(action) FILTER (WHERE action > 0), array_agg(ms) FILTER (WHERE action > 0)
        FROM unnest(ids, leases, actions, times_ms) WITH ORDINALITY AS entry (id, lease, action, ms, n)
    ) AS split (lasts, removed, kept, kept_leases, kept_actions, kept_times),
    cloudbridge_settle_2(queue_name, notifies, ids, leases, NULL, lasts, NULL, NULL, removed,
        kept, kept_leases, kept_actions, kept_times, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL);

    FOR n IN 1..cardinality(replaced) LOOP
        UPDATE cloudbridge_stored SET size = sizes[n], headers = all_headers[n], body = bodies[n]
        WHERE id = replaced[n] AND replaced[n] = ANY (done);
    END LOOP;
    RETURN done;
END $$;

-- A send that waited for this upgrade's lock goes on with its old statement, which now meets the view.
CREATE OR REPLACE FUNCTION cloudbridge_store() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO cloudbridge_stored (id, sent_at, due_at, queue, size, group_name, headers, body)
    VALUES (NEW.id, NEW.sent_at, NEW.due_at, NEW.queue, NEW.size, NEW.group_name, NEW.headers, NEW.body);
    PERFORM cloudbridge_announce(q, NEW.sent_at, ARRAY[NEW.id], ARRAY[NEW.group_name], NULL, ARRAY[NEW.due_at])
    FROM cloudbridge_queues AS q WHERE id = NEW.queue;
    RETURN NEW;
END $$;

