-- Gives the messages of version 1 their runs, and the new tables the owner and grants of the old.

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
