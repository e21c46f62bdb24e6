--
-- PostgreSQL database dump
--

\restrict vxgIkIkTAnnNQuCZYB4A1Kc55WCQfeN3jkyhtwwnofdt16DdTyoCEBENOc9C9Qc

-- Dumped from database version 18.6
-- Dumped by pg_dump version 18.6

SET statement_timeout = 0;
SET lock_timeout = 0;
SET idle_in_transaction_session_timeout = 0;
SET transaction_timeout = 0;
SET client_encoding = 'UTF8';
SET standard_conforming_strings = on;
SELECT pg_catalog.set_config('search_path', '', false);
SET check_function_bodies = false;
SET xmloption = content;
SET client_min_messages = warning;
SET row_security = off;

--
-- Name: stored_by_a_release; Type: SCHEMA; Schema: -; Owner: -
--

CREATE SCHEMA stored_by_a_release;


--
-- Name: cloudbridge_empty(text, boolean); Type: FUNCTION; Schema: stored_by_a_release; Owner: -
--

CREATE FUNCTION stored_by_a_release.cloudbridge_empty(queue_name text, is_for_good boolean) RETURNS void
    LANGUAGE plpgsql
    SET plan_cache_mode TO 'force_custom_plan'
    AS $$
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


SET default_tablespace = '';

SET default_table_access_method = heap;

--
-- Name: cloudbridge_queues; Type: TABLE; Schema: stored_by_a_release; Owner: -
--

CREATE TABLE stored_by_a_release.cloudbridge_queues (
    name text NOT NULL,
    id integer NOT NULL,
    ordered boolean NOT NULL
);


--
-- Name: cloudbridge_enter(text); Type: FUNCTION; Schema: stored_by_a_release; Owner: -
--

CREATE FUNCTION stored_by_a_release.cloudbridge_enter(queue_name text) RETURNS stored_by_a_release.cloudbridge_queues
    LANGUAGE plpgsql
    AS $$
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


--
-- Name: cloudbridge_free_heads(integer, timestamp with time zone, integer); Type: FUNCTION; Schema: stored_by_a_release; Owner: -
--

CREATE FUNCTION stored_by_a_release.cloudbridge_free_heads(q integer, t timestamp with time zone, most integer) RETURNS bigint[]
    LANGUAGE plpgsql
    AS $$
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


--
-- Name: cloudbridge_head(integer, bytea, timestamp with time zone); Type: FUNCTION; Schema: stored_by_a_release; Owner: -
--

CREATE FUNCTION stored_by_a_release.cloudbridge_head(q integer, g bytea, t timestamp with time zone) RETURNS TABLE(id bigint, offered_at timestamp with time zone, free_at timestamp with time zone)
    LANGUAGE sql STABLE
    AS $$
    SELECT id, offered_at, greatest(due_at, (
        SELECT leased_until FROM cloudbridge_messages
        WHERE queue = q AND group_name = g AND leased_until > t ORDER BY leased_until DESC LIMIT 1
    ))
    FROM cloudbridge_messages WHERE queue = q AND group_name BETWEEN g AND g
    ORDER BY group_name, id LIMIT 1
$$;


--
-- Name: cloudbridge_outbox_wake(); Type: FUNCTION; Schema: stored_by_a_release; Owner: -
--

CREATE FUNCTION stored_by_a_release.cloudbridge_outbox_wake() RETURNS trigger
    LANGUAGE plpgsql
    AS $$
BEGIN
    NOTIFY cloudbridge_outbox;
    RETURN NULL;
END $$;


--
-- Name: cloudbridge_messages; Type: TABLE; Schema: stored_by_a_release; Owner: -
--

CREATE TABLE stored_by_a_release.cloudbridge_messages (
    id bigint NOT NULL,
    sent_at timestamp with time zone NOT NULL,
    due_at timestamp with time zone NOT NULL,
    offered_at timestamp with time zone,
    leased_until timestamp with time zone,
    lease bigint DEFAULT 0 NOT NULL,
    deliveries bigint DEFAULT 0 NOT NULL,
    queue integer NOT NULL,
    size integer NOT NULL,
    group_name bytea,
    headers bytea,
    body bytea NOT NULL
)
WITH (autovacuum_vacuum_scale_factor='0', autovacuum_vacuum_threshold='10000', vacuum_index_cleanup='on');


--
-- Name: cloudbridge_pick(text, bigint[], bigint); Type: FUNCTION; Schema: stored_by_a_release; Owner: -
--

CREATE FUNCTION stored_by_a_release.cloudbridge_pick(queue_name text, ids bigint[], lease_ms bigint) RETURNS SETOF stored_by_a_release.cloudbridge_messages
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    AS $$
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


--
-- Name: cloudbridge_receive(text, integer, bigint, integer, bigint, bigint); Type: FUNCTION; Schema: stored_by_a_release; Owner: -
--

CREATE FUNCTION stored_by_a_release.cloudbridge_receive(queue_name text, most integer, most_bytes bigint, most_of_group integer, lease_ms bigint, from_bookmark bigint) RETURNS TABLE(id bigint, sent_at timestamp with time zone, lease bigint, deliveries bigint, group_name bytea, headers bytea, body bytea, wait_ms bigint, bookmark bigint)
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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


--
-- Name: cloudbridge_send(text, boolean, boolean, bigint, bytea[], bytea[], bigint[], integer[], bytea[], bytea[]); Type: FUNCTION; Schema: stored_by_a_release; Owner: -
--

CREATE FUNCTION stored_by_a_release.cloudbridge_send(queue_name text, is_ordered boolean, notifies boolean, window_ms bigint, keys bytea[], groups bytea[], delays_ms bigint[], sizes integer[], all_headers bytea[], bodies bytea[]) RETURNS bigint[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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


--
-- Name: cloudbridge_settle(text, boolean, bigint[], bigint[], smallint[], bigint[], bytea[], bigint[], integer[], bytea[], bytea[]); Type: FUNCTION; Schema: stored_by_a_release; Owner: -
--

CREATE FUNCTION stored_by_a_release.cloudbridge_settle(queue_name text, notifies boolean, ids bigint[], leases bigint[], actions smallint[], times_ms bigint[], groups bytea[], replaced bigint[], sizes integer[], all_headers bytea[], bodies bytea[]) RETURNS bigint[]
    LANGUAGE plpgsql
    SET enable_seqscan TO 'off'
    SET enable_bitmapscan TO 'off'
    SET enable_sort TO 'off'
    SET jit TO 'off'
    SET plan_cache_mode TO 'force_generic_plan'
    AS $$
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


--
-- Name: cloudbridge_deduplication; Type: TABLE; Schema: stored_by_a_release; Owner: -
--

CREATE TABLE stored_by_a_release.cloudbridge_deduplication (
    message bigint NOT NULL,
    expires_at timestamp with time zone NOT NULL,
    queue integer NOT NULL,
    key bytea NOT NULL
);


--
-- Name: cloudbridge_inbox; Type: TABLE; Schema: stored_by_a_release; Owner: -
--

CREATE TABLE stored_by_a_release.cloudbridge_inbox (
    key text NOT NULL COLLATE pg_catalog."C",
    expires_at timestamp with time zone NOT NULL
);


--
-- Name: cloudbridge_kv; Type: TABLE; Schema: stored_by_a_release; Owner: -
--

CREATE TABLE stored_by_a_release.cloudbridge_kv (
    version bigint NOT NULL,
    expires_at timestamp with time zone,
    table_name text NOT NULL,
    key bytea NOT NULL,
    value bytea NOT NULL
);


--
-- Name: cloudbridge_numbers; Type: SEQUENCE; Schema: stored_by_a_release; Owner: -
--

CREATE SEQUENCE stored_by_a_release.cloudbridge_numbers
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1;


--
-- Name: cloudbridge_outbox; Type: TABLE; Schema: stored_by_a_release; Owner: -
--

CREATE TABLE stored_by_a_release.cloudbridge_outbox (
    id bigint NOT NULL,
    format smallint DEFAULT 1 NOT NULL,
    queue text NOT NULL,
    group_name text,
    deduplication_id text NOT NULL,
    delay_ms bigint DEFAULT 0 NOT NULL,
    created_at timestamp with time zone DEFAULT clock_timestamp() NOT NULL,
    held_until timestamp with time zone,
    attempts integer DEFAULT 0 NOT NULL,
    last_error text,
    headers text DEFAULT '{}'::text NOT NULL,
    body bytea NOT NULL
);


--
-- Name: cloudbridge_outbox_id_seq; Type: SEQUENCE; Schema: stored_by_a_release; Owner: -
--

ALTER TABLE stored_by_a_release.cloudbridge_outbox ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME stored_by_a_release.cloudbridge_outbox_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: cloudbridge_queues_id_seq; Type: SEQUENCE; Schema: stored_by_a_release; Owner: -
--

ALTER TABLE stored_by_a_release.cloudbridge_queues ALTER COLUMN id ADD GENERATED ALWAYS AS IDENTITY (
    SEQUENCE NAME stored_by_a_release.cloudbridge_queues_id_seq
    START WITH 1
    INCREMENT BY 1
    NO MINVALUE
    NO MAXVALUE
    CACHE 1
);


--
-- Name: cloudbridge_schema; Type: TABLE; Schema: stored_by_a_release; Owner: -
--

CREATE TABLE stored_by_a_release.cloudbridge_schema (
    version integer NOT NULL
);


--
-- Data for Name: cloudbridge_deduplication; Type: TABLE DATA; Schema: stored_by_a_release; Owner: -
--

COPY stored_by_a_release.cloudbridge_deduplication (message, expires_at, queue, key) FROM stdin;
2	2026-12-29 22:03:52.734275+00	2	\\x64393862646162352d643538662d343162632d626230372d623066356635316664616664
\.


--
-- Data for Name: cloudbridge_inbox; Type: TABLE DATA; Schema: stored_by_a_release; Owner: -
--

COPY stored_by_a_release.cloudbridge_inbox (key, expires_at) FROM stdin;
charges/first	2051-12-23 21:58:53.051177+00
\.


--
-- Data for Name: cloudbridge_kv; Type: TABLE DATA; Schema: stored_by_a_release; Owner: -
--

COPY stored_by_a_release.cloudbridge_kv (version, expires_at, table_name, key, value) FROM stdin;
12	\N	cloud_bridge_kv	\\x6f726465722f31	\\x00ff
13	2051-12-23 21:58:52.866717+00	cloud_bridge_kv	\\x6f726465722f32	\\x70616964
19	\N	cloud_bridge_kv	\\x636c6f75646272696467652f6c6f636b2f7265706f7274	\\x76313a7b22746f6b656e223a332c22686f6c646572223a6e756c6c7d
22	2051-12-23 21:58:52.932774+00	cloud_bridge_kv	\\x636c6f75646272696467652f6964656d706f74656e63792f6d61696c2f6669727374	\\x76313a646f6e65
\.


--
-- Data for Name: cloudbridge_messages; Type: TABLE DATA; Schema: stored_by_a_release; Owner: -
--

COPY stored_by_a_release.cloudbridge_messages (id, sent_at, due_at, offered_at, leased_until, lease, deliveries, queue, size, group_name, headers, body) FROM stdin;
2	2026-12-29 21:58:52.734275+00	2026-12-29 21:58:52.734275+00	2026-12-29 21:58:52.734275+00	\N	0	0	2	193	\N	\\x7b22782d636c6f75646272696467652d617474656d707473223a2231222c22782d636c6f75646272696467652d6572726f722d6d657373616765223a2269742062726f6b65222c22782d636c6f75646272696467652d6572726f722d74797065223a226572726f72222c22782d636c6f75646272696467652d6661696c65642d6174223a22323032362d31322d32395432313a35383a35322e3731345a222c22782d636c6f75646272696467652d736f757263652d6964223a2231222c22782d636c6f75646272696467652d736f757263652d7175657565223a226f7264657273227d	\\x626164
3	2026-12-29 21:58:52.785689+00	2026-12-29 21:58:52.785689+00	2026-12-29 21:58:52.785689+00	\N	0	0	1	21	\N	\\x7b22656d707479223a22222c2274656e616e74223a226772c3b6c39f65227d	\\x00ff0a
4	2026-12-29 21:58:52.785689+00	2026-12-29 21:58:52.785689+00	2026-12-29 21:58:52.785689+00	\N	0	0	1	0	\N	\N	\\x
5	2026-12-29 21:58:52.791679+00	2026-12-29 21:58:52.791679+00	2026-12-29 21:58:52.791679+00	\N	0	0	3	2	\\x41	\N	\\x4131
6	2026-12-29 21:58:52.791679+00	2026-12-29 21:58:52.791679+00	2026-12-29 21:58:52.791679+00	\N	0	0	3	2	\\x42	\N	\\x4231
7	2026-12-29 21:58:52.791679+00	2026-12-29 21:58:52.791679+00	\N	\N	0	0	3	2	\\x41	\N	\\x4132
8	2026-12-29 21:58:52.791679+00	2026-12-29 21:58:52.791679+00	\N	\N	0	0	3	2	\\x42	\N	\\x4232
9	2026-12-29 21:58:52.791679+00	2026-12-29 21:58:52.791679+00	\N	\N	0	0	3	2	\\x41	\N	\\x4133
10	2026-12-29 21:58:52.799138+00	2051-12-23 21:58:52.799138+00	2051-12-23 21:58:52.799138+00	\N	0	0	4	5	\N	\N	\\x7761697473
11	2026-12-29 21:58:52.816479+00	2026-12-29 21:58:52.816479+00	2026-12-29 21:58:53.849135+00	2026-12-29 21:58:53.849135+00	1	1	5	9	\N	\N	\\x6162616e646f6e6564
\.


--
-- Data for Name: cloudbridge_outbox; Type: TABLE DATA; Schema: stored_by_a_release; Owner: -
--

COPY stored_by_a_release.cloudbridge_outbox (id, format, queue, group_name, deduplication_id, delay_ms, created_at, held_until, attempts, last_error, headers, body) FROM stdin;
1	1	relayed	\N	dfdcb8b0-5411-475d-ba87-461a903fd379	0	2026-12-29 21:58:53.105339+00	\N	0	\N	{"x-cloudbridge-message-id":"dfdcb8b0-5411-475d-ba87-461a903fd379"}	\\x70656e64696e67
\.


--
-- Data for Name: cloudbridge_queues; Type: TABLE DATA; Schema: stored_by_a_release; Owner: -
--

COPY stored_by_a_release.cloudbridge_queues (name, id, ordered) FROM stdin;
orders	1	f
orders.dlq	2	f
payments.fifo	3	t
later	4	f
leased	5	f
mails	6	f
mails.dlq	7	f
charges	8	f
charges.dlq	9	f
\.


--
-- Data for Name: cloudbridge_schema; Type: TABLE DATA; Schema: stored_by_a_release; Owner: -
--

COPY stored_by_a_release.cloudbridge_schema (version) FROM stdin;
1
\.


--
-- Name: cloudbridge_numbers; Type: SEQUENCE SET; Schema: stored_by_a_release; Owner: -
--

SELECT pg_catalog.setval('stored_by_a_release.cloudbridge_numbers', 23, true);


--
-- Name: cloudbridge_outbox_id_seq; Type: SEQUENCE SET; Schema: stored_by_a_release; Owner: -
--

SELECT pg_catalog.setval('stored_by_a_release.cloudbridge_outbox_id_seq', 1, true);


--
-- Name: cloudbridge_queues_id_seq; Type: SEQUENCE SET; Schema: stored_by_a_release; Owner: -
--

SELECT pg_catalog.setval('stored_by_a_release.cloudbridge_queues_id_seq', 9, true);


--
-- Name: cloudbridge_deduplication cloudbridge_deduplication_pkey; Type: CONSTRAINT; Schema: stored_by_a_release; Owner: -
--

ALTER TABLE ONLY stored_by_a_release.cloudbridge_deduplication
    ADD CONSTRAINT cloudbridge_deduplication_pkey PRIMARY KEY (queue, key);


--
-- Name: cloudbridge_inbox cloudbridge_inbox_pkey; Type: CONSTRAINT; Schema: stored_by_a_release; Owner: -
--

ALTER TABLE ONLY stored_by_a_release.cloudbridge_inbox
    ADD CONSTRAINT cloudbridge_inbox_pkey PRIMARY KEY (key);


--
-- Name: cloudbridge_kv cloudbridge_kv_pkey; Type: CONSTRAINT; Schema: stored_by_a_release; Owner: -
--

ALTER TABLE ONLY stored_by_a_release.cloudbridge_kv
    ADD CONSTRAINT cloudbridge_kv_pkey PRIMARY KEY (table_name, key);


--
-- Name: cloudbridge_messages cloudbridge_messages_pkey; Type: CONSTRAINT; Schema: stored_by_a_release; Owner: -
--

ALTER TABLE ONLY stored_by_a_release.cloudbridge_messages
    ADD CONSTRAINT cloudbridge_messages_pkey PRIMARY KEY (id);


--
-- Name: cloudbridge_outbox cloudbridge_outbox_pkey; Type: CONSTRAINT; Schema: stored_by_a_release; Owner: -
--

ALTER TABLE ONLY stored_by_a_release.cloudbridge_outbox
    ADD CONSTRAINT cloudbridge_outbox_pkey PRIMARY KEY (id);


--
-- Name: cloudbridge_queues cloudbridge_queues_pkey; Type: CONSTRAINT; Schema: stored_by_a_release; Owner: -
--

ALTER TABLE ONLY stored_by_a_release.cloudbridge_queues
    ADD CONSTRAINT cloudbridge_queues_pkey PRIMARY KEY (name);


--
-- Name: cloudbridge_deduplication_expiries; Type: INDEX; Schema: stored_by_a_release; Owner: -
--

CREATE INDEX cloudbridge_deduplication_expiries ON stored_by_a_release.cloudbridge_deduplication USING btree (expires_at);


--
-- Name: cloudbridge_group_leases; Type: INDEX; Schema: stored_by_a_release; Owner: -
--

CREATE INDEX cloudbridge_group_leases ON stored_by_a_release.cloudbridge_messages USING btree (queue, group_name, leased_until) WHERE ((group_name IS NOT NULL) AND (leased_until IS NOT NULL));


--
-- Name: cloudbridge_group_members; Type: INDEX; Schema: stored_by_a_release; Owner: -
--

CREATE INDEX cloudbridge_group_members ON stored_by_a_release.cloudbridge_messages USING btree (queue, group_name, id) WHERE (group_name IS NOT NULL);


--
-- Name: cloudbridge_inbox_expiry; Type: INDEX; Schema: stored_by_a_release; Owner: -
--

CREATE INDEX cloudbridge_inbox_expiry ON stored_by_a_release.cloudbridge_inbox USING btree (expires_at);


--
-- Name: cloudbridge_kv_expiries; Type: INDEX; Schema: stored_by_a_release; Owner: -
--

CREATE INDEX cloudbridge_kv_expiries ON stored_by_a_release.cloudbridge_kv USING btree (expires_at) WHERE (expires_at IS NOT NULL);


--
-- Name: cloudbridge_offers; Type: INDEX; Schema: stored_by_a_release; Owner: -
--

CREATE INDEX cloudbridge_offers ON stored_by_a_release.cloudbridge_messages USING btree (queue, offered_at, id) WHERE (offered_at IS NOT NULL);


--
-- Name: cloudbridge_outbox_groups; Type: INDEX; Schema: stored_by_a_release; Owner: -
--

CREATE INDEX cloudbridge_outbox_groups ON stored_by_a_release.cloudbridge_outbox USING btree (queue, group_name, id) WHERE (group_name IS NOT NULL);


--
-- Name: cloudbridge_outbox_held; Type: INDEX; Schema: stored_by_a_release; Owner: -
--

CREATE INDEX cloudbridge_outbox_held ON stored_by_a_release.cloudbridge_outbox USING btree (queue, group_name, held_until) WHERE ((group_name IS NOT NULL) AND (held_until IS NOT NULL));


--
-- Name: cloudbridge_outbox cloudbridge_outbox_wake; Type: TRIGGER; Schema: stored_by_a_release; Owner: -
--

CREATE TRIGGER cloudbridge_outbox_wake AFTER INSERT ON stored_by_a_release.cloudbridge_outbox FOR EACH STATEMENT EXECUTE FUNCTION stored_by_a_release.cloudbridge_outbox_wake();


--
-- PostgreSQL database dump complete
--

\unrestrict vxgIkIkTAnnNQuCZYB4A1Kc55WCQfeN3jkyhtwwnofdt16DdTyoCEBENOc9C9Qc

