-- Empties a queue, and with `is_for_good` deletes it.
CREATE OR REPLACE FUNCTION cloudbridge_empty(queue_name text, is_for_good boolean) RETURNS void
LANGUAGE plpgsql SET jit = off SET plan_cache_mode = force_custom_plan AS $$
DECLARE
    q cloudbridge_queues;
BEGIN
    -- This can wait for an application's transaction, so receives go on until then.
    PERFORM pg_advisory_xact_lock('cloudbridge_queues'::regclass::oid::integer, id)
    FROM cloudbridge_queues WHERE name = queue_name AND is_for_good;
    q := cloudbridge_enter(queue_name, true);
    IF is_for_good THEN
        DELETE FROM cloudbridge_queues WHERE id = q.id;
        DELETE FROM cloudbridge_deduplication WHERE queue = q.id;
    END IF;
    -- One statement, so that a send which commits meanwhile keeps both its messages and its runs.
    WITH runs AS (DELETE FROM cloudbridge_runs WHERE queue = q.id),
        groups AS (DELETE FROM cloudbridge_groups WHERE queue = q.id)
    DELETE FROM cloudbridge_stored WHERE queue = q.id;
END $$;

-- Looks at the first `most` runs, and removes the offers and notices that have nothing left. A receive
-- would too, but some queues are only ever picked from, as those of dead letters are.
CREATE OR REPLACE FUNCTION cloudbridge_sweep(q integer, most integer) RETURNS void
LANGUAGE plpgsql SET enable_sort = off AS $$
BEGIN
    DELETE FROM cloudbridge_runs WHERE ctid = ANY (ARRAY(
        SELECT place FROM (
            SELECT ctid AS place, ids, groups FROM cloudbridge_runs
            WHERE queue = q AND kind < 'lease' ORDER BY kind, at LIMIT most
        ) AS run
        WHERE (SELECT id FROM cloudbridge_stored WHERE id = ANY (run.ids) LIMIT 1) IS NULL
            AND NOT EXISTS (
                SELECT FROM unnest(run.groups) AS g
                WHERE (SELECT id FROM cloudbridge_oldest(q, g, 0, now())) IS NOT NULL
                    OR EXISTS (SELECT FROM cloudbridge_groups WHERE queue = q AND name = g OFFSET 0)
            )
    ));
END $$;

