-- What becomes of version 1: its calls, its messages and its grants.

CREATE OR REPLACE FUNCTION cloudbridge_refuse() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    RAISE EXCEPTION 'the tables have schema version 2, from which CloudBridge 0.1 cannot receive; upgrade CloudBridge';
END $$;

CREATE OR REPLACE FUNCTION cloudbridge_receive(
    queue_name text, most integer, most_bytes bigint, most_of_group integer, lease_ms bigint,
    from_bookmark bigint
) RETURNS TABLE (
    id bigint, sent_at timestamptz, lease bigint, deliveries bigint,
    group_name bytea, headers bytea, body bytea, wait_ms bigint, bookmark bigint
)
LANGUAGE plpgsql AS $$ BEGIN PERFORM cloudbridge_refuse(); END $$;

CREATE OR REPLACE FUNCTION cloudbridge_pick(queue_name text, ids bigint[], lease_ms bigint)
RETURNS SETOF cloudbridge_stored
LANGUAGE plpgsql AS $$ BEGIN PERFORM cloudbridge_refuse(); END $$;

-- Leases from before the upgrade are in their messages' rows, so their holders can finish.
CREATE OR REPLACE FUNCTION cloudbridge_settle(
    queue_name text, notifies boolean,
    ids bigint[], leases bigint[], actions smallint[], times_ms bigint[], groups bytea[],
    replaced bigint[], sizes integer[], all_headers bytea[], bodies bytea[]
) RETURNS bigint[]
LANGUAGE sql AS $$
    SELECT cloudbridge_refuse() WHERE replaced <> '{}';
    SELECT ARRAY(SELECT unnest(ids) EXCEPT SELECT unnest(lost))
    FROM (
        SELECT array_agg(n::integer), array_agg(id) FILTER (WHERE action = 0),
            array_agg(id) FILTER (WHERE action > 0), array_agg(lease) FILTER (WHERE action > 0),
            array_agg(action) FILTER (WHERE action > 0), array_agg(ms) FILTER (WHERE action > 0)
        FROM unnest(ids, leases, actions, times_ms) WITH ORDINALITY AS entry (id, lease, action, ms, n)
    ) AS split (lasts, removed, kept, kept_leases, kept_actions, kept_times),
    cloudbridge_settle_2(queue_name, notifies, ids, leases, NULL, lasts, NULL, NULL, removed,
        kept, kept_leases, kept_actions, kept_times, NULL, NULL, NULL, NULL, NULL, NULL, NULL, NULL)
$$;

-- A send that waited for this upgrade's lock goes on with its old statement, which now meets the view.
CREATE OR REPLACE FUNCTION cloudbridge_store() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO cloudbridge_stored (id, sent_at, due_at, queue, size, group_name, headers, body)
    VALUES (NEW.id, NEW.sent_at, NEW.due_at, NEW.queue, NEW.size, NEW.group_name, NEW.headers, NEW.body);
    PERFORM cloudbridge_announce(q, NEW.sent_at, ARRAY[NEW.id], ARRAY[NEW.group_name], NULL, ARRAY[NEW.due_at])
    FROM cloudbridge_queues AS q WHERE id = NEW.queue;
    RETURN NEW;
END $$;

DO $$
DECLARE
    t timestamptz := clock_timestamp();
    old pg_class := (SELECT it FROM pg_class AS it WHERE oid = 'cloudbridge_stored'::regclass);
    relation text;
    given record;
BEGIN
    PERFORM FROM pg_attribute WHERE attrelid = old.oid AND attname = 'offered_at';
    IF NOT FOUND THEN
        RETURN;
    END IF;

    -- Messages that became due in the same second share their runs.
    PERFORM cloudbridge_announce(q, t, ids, groups, leases, times)
    FROM cloudbridge_queues AS q, LATERAL (
        SELECT array_agg(id), array_agg(group_name), array_agg(lease), array_agg(at)
        FROM (
            SELECT id, group_name, lease, (row_number() OVER (ORDER BY offered_at, id) - 1) / 10000,
                CASE WHEN offered_at <= t OR due_at = sent_at AND leased_until IS NULL
                    THEN date_trunc('second', least(offered_at, t)) ELSE offered_at END
            FROM cloudbridge_stored WHERE queue = q.id AND offered_at IS NOT NULL
        ) AS offered (id, group_name, lease, part, at)
        GROUP BY part ORDER BY part
    ) AS parts (ids, groups, leases, times);
    ALTER TABLE cloudbridge_stored DROP COLUMN offered_at;
    -- Leases were counted for each message. Their numbers now come from the sequence, above those.
    PERFORM nextval('cloudbridge_numbers') FROM generate_series(1, (SELECT max(lease) FROM cloudbridge_stored));

    CREATE TRIGGER cloudbridge_store INSTEAD OF INSERT ON cloudbridge_messages
        FOR EACH ROW EXECUTE FUNCTION cloudbridge_store();
    DROP FUNCTION cloudbridge_free_heads, cloudbridge_head;

    -- Whoever could use the messages can use what has come of them.
    FOREACH relation IN ARRAY
        '{cloudbridge_runs,cloudbridge_groups,cloudbridge_held,cloudbridge_messages}'::text[]
    LOOP
        FOR given IN SELECT * FROM aclexplode(old.relacl) WHERE grantee <> old.relowner LOOP
            EXECUTE format('GRANT %s ON %I TO %s %s', given.privilege_type, relation,
                CASE given.grantee WHEN 0 THEN 'PUBLIC' ELSE given.grantee::regrole::text END,
                CASE WHEN given.is_grantable THEN 'WITH GRANT OPTION' END);
        END LOOP;
        EXECUTE format('ALTER TABLE %I OWNER TO %s', relation, old.relowner::regrole);
    END LOOP;
END $$;
