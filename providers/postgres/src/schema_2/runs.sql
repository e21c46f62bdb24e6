-- Runs: writing them, finding the first, and taking from them.

-- Writes offers or notices. They are short, because a receive locks and rewrites a whole one.
CREATE OR REPLACE FUNCTION cloudbridge_put(
    q integer, its_kind cloudbridge_kind, due timestamptz, is_at_once boolean,
    all_ids bigint[], all_groups bytea[], all_marks bigint[]
) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    FOR n IN 1..coalesce(cardinality(all_ids), cardinality(all_groups), 0) BY 100 LOOP
        INSERT INTO cloudbridge_runs (queue, kind, at, is_immediate, ids, groups, marks)
        VALUES (q, its_kind, due, is_at_once, all_ids[n:n + 99], all_groups[n:n + 99],
            all_marks[n:n + 99]);
    END LOOP;
END $$;

-- Has receives look at each message from its time on: offers it, or gives notice of its group.
CREATE OR REPLACE FUNCTION cloudbridge_announce(
    q cloudbridge_queues, t timestamptz,
    ids bigint[], groups bytea[], leases bigint[], times timestamptz[]
) RETURNS void
LANGUAGE plpgsql AS $$
BEGIN
    IF q.ordered THEN
        PERFORM cloudbridge_put(q.id, 'notice', at, at <= t, NULL, array_agg(name), NULL)
        FROM (
            SELECT name, min(at) AS at FROM unnest(groups, times) AS message (name, at) GROUP BY name
        ) AS firsts GROUP BY at;
    ELSE
        PERFORM cloudbridge_put(q.id, 'offer', at, at <= t,
            array_agg(id ORDER BY turn), NULL, array_agg(lease ORDER BY turn))
        FROM unnest(ids, leases, times) WITH ORDINALITY AS message (id, lease, at, turn) GROUP BY at;
    END IF;
END $$;

-- What a client remembers of ids and transactions holds only for these tables and this server, and
-- until a crash, after which it can draw them again. The postmaster outlasts a backend's crash, but
-- the statistics do not. Before PostgreSQL 15 those are too slow to read.
CREATE OR REPLACE FUNCTION cloudbridge_era() RETURNS text LANGUAGE sql STABLE AS $$
    SELECT 'cloudbridge_stored'::regclass::oid::text || ' '
        || extract(epoch FROM greatest(pg_postmaster_start_time(), CASE
            WHEN current_setting('server_version_num')::integer >= 150000
            THEN pg_stat_get_bgwriter_stat_reset_time()
        END))::text
$$;

-- Advances a bookmark, which is a snapshot and the time of the first run of each kind that it saw.
--
-- Dead rows gather at the start of the index, and no vacuum removes them while an old snapshot is
-- open. A run before the bookmark can only come from a transaction that the snapshot did not see. So
-- this is exact, however late a commit comes, and passes each dead row about once.
--
-- The caller must have written nothing yet, because a snapshot hides that its own transaction is open.
CREATE OR REPLACE FUNCTION cloudbridge_look(
    q integer, INOUT seen pg_snapshot, INOUT starts timestamptz[]
)
LANGUAGE plpgsql AS $$
BEGIN
    WITH unseen AS MATERIALIZED (
        SELECT kind, at
        FROM (
            SELECT was_open, was_open FROM pg_snapshot_xip(seen) AS was_open
            WHERE pg_visible_in_snapshot(was_open, pg_current_snapshot())
            UNION ALL SELECT pg_snapshot_xmax(seen), pg_snapshot_xmax(pg_current_snapshot())
        ) AS writers (low, high), LATERAL (
            SELECT kind, at FROM cloudbridge_runs
            WHERE queue = q AND writer BETWEEN low AND high ORDER BY writer
        ) AS run
    )
    SELECT pg_current_snapshot(), ARRAY(
        SELECT least('infinity', (SELECT min(at) FROM unseen WHERE kind = mark.kind), (
            SELECT at FROM cloudbridge_runs
            WHERE queue = q AND kind = mark.kind AND at >= coalesce(mark.at, '-infinity')
            ORDER BY at LIMIT 1
        ))
        FROM unnest('{offer,notice,lease}'::cloudbridge_kind[], starts) AS mark (kind, at)
    ) INTO seen, starts;
END $$;

-- Removes the first `most` entries that are due and that no other receive is taking. `first_at` is
-- NULL if there are none.
CREATE OR REPLACE FUNCTION cloudbridge_take(
    q integer, its_kind cloudbridge_kind, since timestamptz, t timestamptz, most integer,
    OUT first_at timestamptz, OUT ids bigint[], OUT groups bytea[], OUT marks bigint[]
)
LANGUAGE plpgsql AS $$
DECLARE
    -- A FOR loop would read ahead, and lock runs that other receives could use.
    due CURSOR FOR
        SELECT ctid AS place, at, run.ids, run.groups, run.marks FROM cloudbridge_runs AS run
        WHERE queue = q AND kind = its_kind AND at BETWEEN since AND t
        ORDER BY at, number FOR UPDATE SKIP LOCKED;
    next record;
    size integer;
    emptied tid[];
BEGIN
    OPEN due;
    WHILE most > 0 LOOP
        FETCH due INTO next;
        EXIT WHEN NOT FOUND;
        size := coalesce(cardinality(next.ids), cardinality(next.groups));
        first_at := least(first_at, next.at);
        ids := ids || next.ids[:most];
        groups := groups || next.groups[:most];
        marks := marks || (coalesce(next.marks, array_fill(NULL::bigint, ARRAY[size])))[:most];
        IF size <= most THEN
            emptied := emptied || next.place;
        ELSE
            UPDATE cloudbridge_runs AS run
            SET ids = run.ids[most + 1:], groups = run.groups[most + 1:], marks = run.marks[most + 1:]
            WHERE ctid = next.place;
        END IF;
        most := most - size;
    END LOOP;
    CLOSE due;
    IF emptied IS NOT NULL THEN
        DELETE FROM cloudbridge_runs WHERE ctid = ANY (emptied);
    END IF;
END $$;

-- Clears bits of a lease, which the caller has locked. Returns the tokens of the groups that thereby
-- have no message left in it.
CREATE OR REPLACE FUNCTION cloudbridge_let_go(
    place tid, before bit varying, its_tails bit varying, mask bit varying, keeps boolean,
    OUT names bytea[], OUT floors bigint[]
)
LANGUAGE plpgsql AS $$
DECLARE
    rest bit varying := before & ~mask;
BEGIN
    IF bit_count(its_tails & ~rest) > 0 THEN
        SELECT array_agg(name),
            array_agg(CASE WHEN keeps OR has_returns THEN least(floor, first) ELSE floor END)
        INTO names, floors
        FROM cloudbridge_runs, unnest(groups, marks, firsts, spans) AS its (name, floor, first, span)
        WHERE ctid = place
            AND bit_count(substring(rest, lower(span), upper(span) - lower(span))) = 0
            AND bit_count(substring(before, lower(span), upper(span) - lower(span))) > 0;
    END IF;
    IF bit_count(rest) = 0 THEN
        DELETE FROM cloudbridge_runs WHERE ctid = place;
    ELSE
        UPDATE cloudbridge_runs SET held = rest, has_returns = has_returns OR keeps WHERE ctid = place;
    END IF;
END $$;

-- The ids of a lease whose bits are set in `mask`.
CREATE OR REPLACE FUNCTION cloudbridge_masked(place tid, mask bit varying) RETURNS bigint[]
LANGUAGE sql STABLE AS $$
    SELECT ARRAY(
        SELECT id FROM cloudbridge_runs, unnest(ids) WITH ORDINALITY AS member (id, n)
        WHERE ctid = place AND get_bit(mask, n::integer - 1) = 1
    )
$$;

-- Offers again what some leases held that have run out, and returns whether there were any. Each
-- message takes its lease over, so that its receipt is good until the next delivery.
CREATE OR REPLACE FUNCTION cloudbridge_expire(q cloudbridge_queues, since timestamptz, t timestamptz)
RETURNS boolean
LANGUAGE plpgsql AS $$
DECLARE
    run record;
    members bigint[];
    freed record;
    total integer := 0;
BEGIN
    FOR run IN
        SELECT ctid AS place, at, number, held, tails FROM cloudbridge_runs
        WHERE queue = q.id AND kind = 'lease' AND at BETWEEN since AND t
        ORDER BY at LIMIT 100 FOR UPDATE SKIP LOCKED
    LOOP
        members := cloudbridge_masked(run.place, run.held);
        UPDATE cloudbridge_stored
        SET lease = run.number, leased_until = run.at, deliveries = deliveries + 1
        WHERE id = ANY (members);
        freed := cloudbridge_let_go(run.place, run.held, run.tails, run.held, true);
        PERFORM cloudbridge_put(q.id, 'offer', run.at, false,
            CASE WHEN NOT q.ordered THEN members END, freed.names,
            coalesce(freed.floors, array_fill(run.number, ARRAY[cardinality(members)])));
        total := total + cardinality(members);
        EXIT WHEN total >= 2000;
    END LOOP;
    RETURN total > 0;
END $$;

