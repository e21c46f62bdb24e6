-- Receiving. The two functions that choose messages return their `ids`, the `places` of their rows,
-- and as `lapsed` those that still have a lease which has run out. `first_at` is NULL if they met no
-- offer. What they take and do not choose, they put back just before it.

CREATE OR REPLACE FUNCTION cloudbridge_choose(
    q cloudbridge_queues, since timestamptz, t timestamptz, most integer, most_bytes bigint,
    OUT first_at timestamptz, OUT ids bigint[], OUT places tid[], OUT lapsed bigint[]
)
LANGUAGE plpgsql AS $$
DECLARE
    asked integer;
    taken record;
    offered bigint[];
    marks bigint[];
    leases bigint[];
    sizes integer[];
    ends timestamptz[];
    bytes bigint;
    ready integer := 0;
    rest record;
BEGIN
    FOR pass IN 0..5 LOOP
        asked := least((most - ready) << 2 * pass, 1000);
        EXIT WHEN asked <= 0;
        taken := cloudbridge_take(q.id, 'offer', since, t, asked);
        EXIT WHEN taken.first_at IS NULL;
        first_at := least(first_at, taken.first_at);
        offered := offered || taken.ids;
        marks := marks || taken.marks;
        SELECT array_agg(id), array_agg(ctid), array_agg(lease), array_agg(size),
            array_agg(leased_until), array_agg(id) FILTER (WHERE leased_until IS NOT NULL),
            sum(size), count(*) - count(*) FILTER (WHERE leased_until > t)
        INTO ids, places, leases, sizes, ends, lapsed, bytes, ready
        FROM cloudbridge_stored
        WHERE id = ANY (offered) AND (lease = 0 OR (id, lease) IN (SELECT unnest(offered), unnest(marks)));
        EXIT WHEN cardinality(taken.ids) < asked OR bytes >= most_bytes;
    END LOOP;
    IF ids IS NULL OR ready = cardinality(ids) AND ready <= most AND bytes <= most_bytes THEN
        RETURN;
    END IF;

    -- A message whose lease was extended since its offer is offered anew, for the end of that.
    SELECT array_agg(id) FILTER (WHERE fits) AS ids, array_agg(place) FILTER (WHERE fits) AS places,
        array_agg(id) FILTER (WHERE fits AND until IS NOT NULL) AS lapsed,
        array_agg(id) FILTER (WHERE NOT fits) AS others, array_agg(lease) FILTER (WHERE NOT fits) AS leases,
        array_agg(CASE WHEN until > t THEN until ELSE first_at - interval '1 us' END)
            FILTER (WHERE NOT fits) AS times
    INTO rest FROM (
        SELECT *, coalesce(until <= t, true) AND count(*) OVER queued <= most
            AND sum(size) OVER queued - size < most_bytes AS fits
        FROM unnest(ids, places, leases, sizes, ends) AS message (id, place, lease, size, until)
        WINDOW queued AS (ORDER BY coalesce(until > t, false), array_position(offered, id))
    ) AS sized;
    PERFORM cloudbridge_announce(q, t, rest.others, NULL, rest.leases, rest.times);
    ids := rest.ids;
    places := rest.places;
    lapsed := rest.lapsed;
END $$;

-- The other results are the columns of the lease.
CREATE OR REPLACE FUNCTION cloudbridge_choose_in_order(
    q integer, since timestamptz, t timestamptz, horizon bigint,
    most integer, most_bytes bigint, most_groups integer, most_of_group integer,
    OUT first_at timestamptz, OUT ids bigint[], OUT places tid[], OUT lapsed bigint[],
    OUT groups bytea[], OUT marks bigint[], OUT firsts bigint[], OUT spans int4range[],
    OUT tails bit varying
)
LANGUAGE plpgsql AS $$
DECLARE
    free record := cloudbridge_free_groups(q, since, t, horizon, least(most, most_groups));
    width integer := least(cardinality(free.names), most, most_groups);
    turns bigint[];
BEGIN
    first_at := free.first_at;
    IF free.names IS NULL THEN
        RETURN;
    END IF;
    -- The groups share the room evenly, and no more is read than a few times what fits.
    most_of_group := least(most_of_group, most - width + 1, 4 * most / width);

    SELECT array_agg(id), array_agg(place), array_agg(id) FILTER (WHERE is_lapsed), array_agg(turn)
    INTO ids, places, lapsed, turns
    FROM (
        SELECT * FROM (
            SELECT turn, member.*, sum(size) OVER (ORDER BY round, turn ROWS UNBOUNDED PRECEDING) - size AS before
            FROM unnest(free.names[:width], free.floors[:width]) WITH ORDINALITY AS token (g, floor, turn),
            LATERAL (
                SELECT *, row_number() OVER run AS round, bool_and(is_due) OVER run AS may_go
                FROM (
                    SELECT ctid AS place, id, size, leased_until IS NOT NULL AS is_lapsed,
                        greatest(t, nullif(due_at, sent_at), leased_until) = t AS is_due
                    FROM cloudbridge_stored
                    WHERE queue = q AND (group_name, id) >= (g, floor) AND group_name <= g
                    ORDER BY group_name, id LIMIT most_of_group
                ) AS members WINDOW run AS (ROWS UNBOUNDED PRECEDING)
            ) AS member
            WHERE may_go ORDER BY round, turn LIMIT most
        ) AS sized WHERE before < most_bytes ORDER BY turn, id
    ) AS chosen;

    SELECT array_agg(g) FILTER (WHERE size > 0),
        array_agg(greatest(floor, least(ids[last] + 1, horizon))) FILTER (WHERE size > 0),
        array_agg(ids[last - size + 1]) FILTER (WHERE size > 0),
        array_agg(int4range(last - size + 1, last + 1)) FILTER (WHERE size > 0),
        string_agg(lpad('1', size, '0'), '')::bit varying,
        array_agg(g) FILTER (WHERE size = 0), array_agg(floor) FILTER (WHERE size = 0)
    INTO groups, marks, firsts, spans, tails, free.names, free.floors
    FROM unnest(free.names, free.floors) WITH ORDINALITY AS token (g, floor, turn),
        LATERAL (SELECT coalesce(width_bucket(turn, turns), 0)) AS its (last),
        LATERAL (SELECT last - coalesce(width_bucket(turn - 1, turns), 0)) AS run (size);
    PERFORM cloudbridge_put(q, 'offer', first_at - interval '1 us', true, NULL, free.names, free.floors);
END $$;

-- Leases messages. If there is none, `wait_ms` is how long until there may be; 0 means that the call
-- has cleared something out of the way, and should be repeated.
--
-- `era`, `seen` and `starts` are the bookmark that the last call returned, or NULL. After the times
-- of `cloudbridge_look`, `starts` has that of the last deduplication id that was removed.
CREATE OR REPLACE FUNCTION cloudbridge_receive_2(
    queue_name text, most integer, most_bytes bigint, most_groups integer, most_of_group integer,
    lease_ms bigint, era text, seen text, starts timestamptz[], horizon_era text, horizon bigint
) RETURNS SETOF cloudbridge_delivery
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    q cloudbridge_queues := cloudbridge_enter(queue_name, false);
    answer cloudbridge_delivery;
    bookmark record;
    t timestamptz;
    since timestamptz;
    has_cleared boolean := false;
    notices record;
    first_at timestamptz;
    run cloudbridge_runs;
    places tid[];
    lapsed bigint[];
    renewed tid[];
    pruned_to timestamptz;
BEGIN
    answer.era := cloudbridge_era();
    IF era IS DISTINCT FROM answer.era THEN
        seen := NULL;
        starts := NULL;
    END IF;
    horizon := CASE WHEN horizon_era = answer.era THEN horizon ELSE 0 END;
    bookmark := cloudbridge_look(q.id, seen::pg_snapshot, starts[:3]);
    t := clock_timestamp();
    since := bookmark.starts[1];

    IF bookmark.starts[3] <= t AND cloudbridge_expire(q, bookmark.starts[3], t) THEN
        has_cleared := true;
        since := least(since, bookmark.starts[3]);
    END IF;
    IF bookmark.starts[2] <= t THEN
        notices := cloudbridge_take(q.id, 'notice', bookmark.starts[2], t, greatest(1000, 10 * most));
        IF notices.first_at IS NOT NULL THEN
            PERFORM cloudbridge_review(q.id, t, horizon, notices.groups, notices.marks);
            has_cleared := true;
            since := least(since, t);
        END IF;
    END IF;

    IF since <= t AND q.ordered THEN
        SELECT * INTO first_at, run.ids, places, lapsed, run.groups, run.marks, run.firsts, run.spans, run.tails
        FROM cloudbridge_choose_in_order(
            q.id, since, t, horizon, most, most_bytes, most_groups, most_of_group
        );
    ELSIF since <= t THEN
        SELECT * INTO first_at, run.ids, places, lapsed
        FROM cloudbridge_choose(q, since, t, most, most_bytes);
    END IF;

    pruned_to := coalesce(starts[4], '-infinity');
    IF run.ids IS NULL THEN
        since := least(bookmark.starts[1], bookmark.starts[2], bookmark.starts[3]);
        answer.wait_ms := CASE WHEN has_cleared OR first_at IS NOT NULL THEN 0
            WHEN isfinite(since) THEN greatest(1, ceil(extract(epoch FROM since - t) * 1000)) END;
    ELSE
        INSERT INTO cloudbridge_runs (queue, kind, at, held, tails, ids, groups, marks, firsts, spans)
        VALUES (q.id, 'lease', t + lease_ms * interval '1 ms',
            repeat('1', cardinality(run.ids))::bit varying, run.tails, run.ids, run.groups,
            run.marks, run.firsts, run.spans)
        RETURNING number, at INTO answer.lease, answer.leased_until;
        answer.ids := run.ids;
        answer.table_oid := 'cloudbridge_stored'::regclass::oid;

        IF lapsed IS NOT NULL THEN
            WITH ended AS (
                UPDATE cloudbridge_stored SET lease = answer.lease, leased_until = NULL
                WHERE id = ANY (lapsed) AND leased_until <= t RETURNING ctid
            ) SELECT ARRAY(SELECT ctid FROM ended) INTO renewed;
            IF cardinality(renewed) < cardinality(lapsed) THEN
                RAISE EXCEPTION 'an old receipt was used just now' USING ERRCODE = 'CB409';
            END IF;
        END IF;
        RETURN QUERY SELECT id, deliveries + 1, sent_at, group_name, headers, body, failures,
            solo_runs, NULL::bigint, NULL::bigint, NULL::timestamptz, NULL::bigint[], NULL::bigint,
            NULL::text, NULL::text, NULL::timestamptz[]
        FROM cloudbridge_stored WHERE ctid = ANY (places || renewed);

        -- Senders leave this to us, because they may hold their locks for long.
        WITH pruned AS (
            DELETE FROM cloudbridge_deduplication WHERE ctid = ANY (ARRAY(
                SELECT ctid FROM cloudbridge_deduplication WHERE expires_at BETWEEN pruned_to AND t
                ORDER BY expires_at LIMIT 100 + 2 * most FOR UPDATE SKIP LOCKED
            )) RETURNING expires_at
        ) SELECT coalesce(max(expires_at), t) INTO pruned_to FROM pruned;
    END IF;
    answer.seen := bookmark.seen;
    answer.starts := bookmark.starts || pruned_to;
    RETURN NEXT answer;
END $$;

-- Leases those of `wanted` that are free, out of turn. Each keeps this lease in its own row.
CREATE OR REPLACE FUNCTION cloudbridge_pick_2(queue_name text, wanted bigint[], lease_ms bigint)
RETURNS SETOF cloudbridge_delivery
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    -- A receive locks no message, so none may be under way.
    q cloudbridge_queues := cloudbridge_enter(queue_name, true);
    t timestamptz := clock_timestamp();
    answer cloudbridge_delivery;
BEGIN
    WHILE cloudbridge_expire(q, '-infinity', t) LOOP END LOOP;
    PERFORM cloudbridge_sweep(q.id, 100 + 2 * cardinality(wanted));
    answer.table_oid := 'cloudbridge_stored'::regclass::oid;
    answer.lease := nextval('cloudbridge_numbers');
    answer.leased_until := t + lease_ms * interval '1 ms';
    answer.ids := ARRAY(
        SELECT id FROM cloudbridge_stored
        -- With `=`, the planner could choose to read the whole queue.
        WHERE id = ANY (wanted) AND queue IS NOT DISTINCT FROM q.id
            AND coalesce(leased_until, nullif(due_at, sent_at), t) <= t
            AND id NOT IN (SELECT id FROM cloudbridge_held WHERE queue = q.id)
        ORDER BY id
    );
    RETURN QUERY UPDATE cloudbridge_stored
    SET lease = answer.lease, leased_until = answer.leased_until, deliveries = deliveries + 1
    WHERE id = ANY (answer.ids)
    RETURNING id, deliveries, sent_at, group_name, headers, body, failures,
        solo_runs, NULL::bigint, NULL::bigint, NULL::timestamptz, NULL::bigint[], NULL::bigint,
        NULL::text, NULL::text, NULL::timestamptz[];
    -- Whoever takes a group's token finds the lease.
    IF NOT q.ordered THEN
        PERFORM cloudbridge_put(q.id, 'offer', answer.leased_until, false, answer.ids, NULL,
            array_fill(answer.lease, ARRAY[cardinality(answer.ids)]));
    END IF;
    RETURN NEXT answer;
END $$;

