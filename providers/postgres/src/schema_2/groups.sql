-- Groups. A sender only leaves a notice, so that its open transaction holds up no receive.
--
-- `horizon` is an id below which no send to the queue can still commit. No floor is raised above it.

-- A group's oldest message, and from when the group can be received.
CREATE OR REPLACE FUNCTION cloudbridge_oldest(q integer, g bytea, floor bigint, t timestamptz)
RETURNS TABLE (id bigint, free_at timestamptz)
LANGUAGE sql STABLE AS $$
    SELECT id, greatest(t, nullif(due_at, sent_at), (
        SELECT leased_until FROM cloudbridge_stored
        WHERE queue = q AND group_name = g AND leased_until > t ORDER BY leased_until DESC LIMIT 1
    ))
    FROM cloudbridge_stored WHERE queue = q AND (group_name, id) >= (g, floor) AND group_name <= g
    ORDER BY group_name, id LIMIT 1
$$;

-- Decides where the tokens of these groups belong: in an offer, or at rest until a later notice.
-- The caller has the token of each group for which it gives a floor. A token that is in any other run
-- stays there, and whoever takes it will see the group's new messages.
CREATE OR REPLACE FUNCTION cloudbridge_review(
    q integer, t timestamptz, horizon bigint, names bytea[], floors bigint[]
) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    locks integer := 'cloudbridge_groups'::regclass::oid::integer;
    busy_names bytea[];
    busy_floors bigint[];
    bound record;
BEGIN
    -- One call at a time reviews a group. Groups share these locks, because the server has few.
    SELECT array_agg(name) FILTER (WHERE is_ours), array_agg(floor) FILTER (WHERE is_ours),
        array_agg(name) FILTER (WHERE NOT is_ours), array_agg(floor) FILTER (WHERE NOT is_ours)
    INTO names, floors, busy_names, busy_floors
    FROM (
        SELECT name, max(floor) AS floor,
            pg_try_advisory_xact_lock(locks, (q << 5) | (hashtext(encode(name, 'hex')) & 31)) AS is_ours
        FROM unnest(names, floors) AS entry (name, floor) GROUP BY name
    ) AS tried;
    PERFORM cloudbridge_put(q, 'notice', t + interval '2 ms', true, NULL, busy_names, busy_floors);

    FOR bound IN
        WITH judged AS (
            SELECT entry.name, oldest.id, known.ctid AS its_row, known.wakes_at AS woke_at,
                greatest(start.floor, least(oldest.id, horizon)) AS floor,
                -- An empty group is kept for a minute, so that a busy one does not lose its floor.
                CASE WHEN oldest.id IS NOT NULL THEN nullif(oldest.free_at, t)
                     ELSE least(known.wakes_at, t + interval '1 min') END AS wakes_at,
                oldest.id IS NULL AND entry.floor IS NULL AND coalesce(known.wakes_at <= t, true) AS is_over
            FROM unnest(names, floors) AS entry (name, floor)
            LEFT JOIN LATERAL (
                SELECT ctid, floor, wakes_at FROM cloudbridge_groups
                WHERE queue = q AND name = entry.name ORDER BY turn DESC LIMIT 1
            ) AS known ON true
            CROSS JOIN LATERAL (SELECT coalesce(entry.floor, known.floor, 0)) AS start (floor)
            LEFT JOIN LATERAL cloudbridge_oldest(q, entry.name, start.floor, t) AS oldest ON true
            WHERE entry.floor IS NOT NULL OR known.ctid IS NULL OR known.wakes_at IS NOT NULL
        ), changed AS (
            SELECT * FROM judged WHERE is_over OR wakes_at IS NULL OR wakes_at IS DISTINCT FROM woke_at
        ), removed AS (
            DELETE FROM cloudbridge_groups WHERE ctid = ANY (ARRAY(SELECT its_row FROM changed))
        ), written AS (
            INSERT INTO cloudbridge_groups (queue, name, floor, wakes_at)
            SELECT q, name, floor, wakes_at FROM changed WHERE NOT is_over
        )
        SELECT wakes_at, array_agg(name ORDER BY id) AS names, array_agg(floor ORDER BY id) AS floors
        FROM changed WHERE NOT is_over GROUP BY wakes_at
    LOOP
        IF bound.wakes_at IS NULL THEN
            PERFORM cloudbridge_put(q, 'offer', t, true, NULL, bound.names, bound.floors);
        ELSE
            PERFORM cloudbridge_put(q, 'notice', bound.wakes_at, false, NULL, bound.names, NULL);
        END IF;
    END LOOP;
END $$;

-- Takes the tokens of up to `most` groups that can be received, and puts to rest those of the others
-- that it meets. `first_at` is NULL if it met none.
CREATE OR REPLACE FUNCTION cloudbridge_free_groups(
    q integer, since timestamptz, t timestamptz, horizon bigint, most integer,
    OUT first_at timestamptz, OUT names bytea[], OUT floors bigint[]
)
LANGUAGE plpgsql AS $$
DECLARE
    asked integer;
    taken record;
    idle_names bytea[];
    idle_floors bigint[];
BEGIN
    FOR pass IN 0..5 LOOP
        asked := least((most - coalesce(cardinality(names), 0)) << 2 * pass, 1000);
        EXIT WHEN asked <= 0;
        taken := cloudbridge_take(q, 'offer', since, t, asked);
        EXIT WHEN taken.first_at IS NULL;
        first_at := least(first_at, taken.first_at);
        SELECT names || array_agg(name) FILTER (WHERE is_free),
            floors || array_agg(floor) FILTER (WHERE is_free),
            idle_names || array_agg(name) FILTER (WHERE NOT is_free),
            idle_floors || array_agg(floor) FILTER (WHERE NOT is_free)
        INTO names, floors, idle_names, idle_floors
        FROM (
            SELECT name, floor, coalesce(free_at = t, false) AS is_free
            FROM unnest(taken.groups, taken.marks) AS token (name, floor)
            LEFT JOIN LATERAL cloudbridge_oldest(q, name, floor, t) ON true
        ) AS examined;
        EXIT WHEN cardinality(taken.marks) < asked;
    END LOOP;
    IF idle_names IS NOT NULL THEN
        PERFORM cloudbridge_review(q, t, horizon, idle_names, idle_floors);
    END IF;
END $$;

