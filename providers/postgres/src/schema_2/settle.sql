-- Settles messages. It returns those whose lease was lost, and whether a receive may now find more.
--
-- `ids` are distinct, and grouped by lease. For each lease, in the order of their `numbers`, there is
-- when it first ended, the place in `ids` of its last message, a mask with the bits of its messages,
-- and whether any of them is kept. Each message is either in `removed` or in `kept`.
--
-- `kept` is sorted. For each there is its lease, an action (1 extends, 2 gives back, 3 gives back
-- without counting), a time, and the new counts, where NULL changes nothing.
--
-- Each of `moved` is also in `removed`, and has a message that is then sent to `target`.
CREATE OR REPLACE FUNCTION cloudbridge_settle_2(
    queue_name text, notifies boolean,
    ids bigint[], numbers bigint[], ends timestamptz[], lasts integer[], masks text[], keeps boolean[],
    removed bigint[],
    kept bigint[], kept_leases bigint[], actions smallint[], times_ms bigint[],
    new_failures bigint[], new_solo_runs bigint[],
    target text, moved bigint[], new_groups bytea[], sizes integer[], all_headers bytea[], bodies bytea[],
    OUT lost bigint[], OUT has_freed boolean
)
LANGUAGE plpgsql
SET enable_seqscan = off SET enable_bitmapscan = off SET enable_sort = off SET jit = off
SET plan_cache_mode = force_generic_plan AS $$
DECLARE
    q cloudbridge_queues := cloudbridge_enter(queue_name, false);
    t timestamptz := clock_timestamp();
    runs record;
    mask bit varying;
    rest bit varying;
    -- The runs that only lose some bits, with the bits that stay, and those of them that have returns.
    thinned tid[];
    rests bit varying[];
    with_returns tid[] := '{}';
    freed record;
    tokens bytea[];
    floors bigint[];
    -- The messages whose lease is in no run, and so must be in their own row.
    loose bigint[] := '{}';
    loose_leases bigint[] := '{}';
    loose_groups bytea[];
    fresh bigint;
    changed record;
    sent bigint[];
    routed record;
    has_followers boolean := false;
BEGIN
    -- They are locked in the order of their numbers, so that two calls cannot deadlock.
    SELECT array_agg(place) AS places, array_agg(held) AS helds, array_agg(tails) AS tails INTO runs
    FROM unnest(numbers, ends) AS lease (its_number, its_end) LEFT JOIN LATERAL (
        SELECT ctid AS place, held, tails FROM cloudbridge_runs
        WHERE queue = q.id AND kind = 'lease' AND at BETWEEN its_end AND its_end
            AND number = its_number
        ORDER BY at FOR UPDATE
    ) AS run ON true;
    FOR n IN 1..cardinality(numbers) LOOP
        IF runs.places[n] IS NOT NULL THEN
            mask := masks[n]::bit varying;
            rest := runs.helds[n] & ~mask;
            IF bit_count(mask & ~runs.helds[n]) > 0 THEN
                loose := loose || cloudbridge_masked(runs.places[n], mask & ~runs.helds[n]);
            END IF;
            IF bit_count(rest) = 0 OR bit_count(runs.tails[n] & ~rest) > 0 THEN
                freed := cloudbridge_let_go(runs.places[n], runs.helds[n], runs.tails[n], mask, keeps[n]);
                tokens := tokens || freed.names;
                floors := floors || freed.floors;
            ELSE
                thinned := thinned || runs.places[n];
                rests := array_append(rests, rest);
                IF keeps[n] THEN
                    with_returns := with_returns || runs.places[n];
                END IF;
            END IF;
        ELSE
            loose := loose || ids[coalesce(lasts[n - 1], 0) + 1:lasts[n]];
        END IF;
        loose_leases := loose_leases
            || array_fill(numbers[n], ARRAY[cardinality(loose) - cardinality(loose_leases)]);
    END LOOP;
    -- On an ordered queue a call meets many runs, and a statement for each would be most of its cost.
    IF thinned IS NOT NULL THEN
        UPDATE cloudbridge_runs SET held = rests[array_position(thinned, ctid)],
            has_returns = has_returns OR ctid = ANY (with_returns)
        WHERE ctid = ANY (thinned);
    END IF;

    IF loose <> '{}' THEN
        SELECT array_agg(entry.id) FILTER (WHERE message.id IS NULL),
            array_agg(group_name) FILTER (WHERE group_name IS NOT NULL)
        INTO lost, loose_groups
        FROM (SELECT * FROM unnest(loose, loose_leases) AS entry (id, lease) ORDER BY id) AS entry
        LEFT JOIN LATERAL (
            SELECT id, group_name FROM cloudbridge_stored
            WHERE id = entry.id AND lease = entry.lease AND leased_until IS NOT NULL FOR UPDATE
        ) AS message ON true;
        PERFORM cloudbridge_put(q.id, 'notice', t, true, NULL, loose_groups, NULL);
    END IF;
    IF lost IS NOT NULL THEN
        removed := ARRAY(SELECT unnest(removed) EXCEPT SELECT unnest(lost));
    END IF;
    DELETE FROM cloudbridge_stored WHERE id = ANY (removed);

    IF kept <> '{}' THEN
        fresh := nextval('cloudbridge_numbers');
        WITH updated AS (
            UPDATE cloudbridge_stored
            SET (lease, leased_until, due_at, deliveries, failures, solo_runs) = (
                SELECT CASE WHEN action = 1 THEN kept_leases[n] ELSE fresh END,
                    CASE WHEN action = 1 THEN at END,
                    CASE WHEN action > 1 AND at > t THEN at ELSE due_at END,
                    deliveries + (leased_until IS NULL)::integer - (action = 3)::integer,
                    coalesce(new_failures[n], failures), coalesce(new_solo_runs[n], solo_runs)
                FROM (SELECT width_bucket(id, kept) OFFSET 0) AS its (n),
                LATERAL (SELECT actions[n], t + times_ms[n] * interval '1 ms') AS entry (action, at)
            )
            WHERE id = ANY (kept) AND (lost IS NULL OR id NOT IN (SELECT unnest(lost)))
            -- Without a delay it keeps its place, which is before the rest of its batch.
            RETURNING id, lease, coalesce(leased_until, CASE
                WHEN times_ms[width_bucket(id, kept)] > 0 THEN due_at
                ELSE least(due_at, t) - interval '1 us'
            END) AS at
        )
        SELECT array_agg(id) AS ids, array_agg(lease) AS leases, array_agg(at) AS times
        INTO changed FROM updated;
        -- On an ordered queue, their groups' tokens and the notice above stand for them.
        IF NOT q.ordered THEN
            PERFORM cloudbridge_announce(q, t, changed.ids, NULL, changed.leases, changed.times);
        END IF;
    END IF;
    IF tokens IS NOT NULL THEN
        -- A group that has run empty gives up its place in line.
        FOR routed IN
            SELECT CASE WHEN free_at = t THEN 'offer' ELSE 'notice' END::cloudbridge_kind AS kind,
                array_agg(name) AS names, array_agg(floor) AS floors, count(id) AS followers
            FROM unnest(tokens, floors) AS token (name, floor)
            LEFT JOIN LATERAL cloudbridge_oldest(q.id, name, floor, t) ON true
            GROUP BY 1
        LOOP
            PERFORM cloudbridge_put(q.id, routed.kind, t, true, NULL, routed.names, routed.floors);
            has_followers := has_followers OR routed.followers > 0;
        END LOOP;
    END IF;

    IF lost IS NOT NULL THEN
        SELECT array_agg(id), array_agg(g), array_agg(size), array_agg(headers), array_agg(body)
        INTO moved, new_groups, sizes, all_headers, bodies
        FROM unnest(moved, new_groups, sizes, all_headers, bodies) AS move (id, g, size, headers, body)
        WHERE id NOT IN (SELECT unnest(lost));
    END IF;
    IF moved <> '{}' THEN
        sent := cloudbridge_send(target, new_groups[1] IS NOT NULL, notifies, 0, '{}', new_groups,
            array_fill(0::bigint, ARRAY[cardinality(moved)]), sizes, all_headers, bodies);
        IF sent IS NULL THEN
            RAISE EXCEPTION 'there is no queue %', target USING ERRCODE = 'CB410';
        ELSIF sent = '{}' THEN
            RAISE EXCEPTION 'the queue % is of the other kind', target USING ERRCODE = 'CB411';
        END IF;
    END IF;

    has_freed := tokens IS NOT NULL OR loose_groups IS NOT NULL OR 1 < ANY (actions);
    -- Commits that notify take turns, so a consumer leaves it out while another is at it. Its own
    -- next receive finds what it has freed. One that is shutting down has no next receive.
    IF notifies AND (has_followers OR loose_groups IS NOT NULL OR 1 < ANY (actions)) THEN
        IF pg_try_advisory_xact_lock('cloudbridge_runs'::regclass::oid::integer, q.id)
            OR 3 = ANY (actions)
        THEN
            PERFORM pg_notify('cloudbridge_queues', queue_name);
        END IF;
    END IF;
END $$;

