CREATE SCHEMA IF NOT EXISTS olmfleet;

-- One row. Whoever has locked it is the one who writes records.
CREATE TABLE olmfleet.state (
    format integer NOT NULL,
    revision bigint NOT NULL
);
INSERT INTO olmfleet.state VALUES (0, 0);

-- Keys are bytes, so that their order depends on no locale.
CREATE TABLE olmfleet.records (
    key bytea PRIMARY KEY,
    revision bigint NOT NULL,
    value bytea NOT NULL
);

CREATE TABLE olmfleet.blobs (
    digest bytea PRIMARY KEY,
    needed timestamptz NOT NULL DEFAULT now(),
    content bytea NOT NULL
);

-- Commits a group of transactions, numbered from 1, none of which depends on another's writes.
-- Transaction n gets the revision base + n. Being one statement, this holds its lock only while
-- the server works, and never while it waits for a replica.
CREATE FUNCTION olmfleet.commit_group(
    known_format integer, transactions integer,
    guard_owners integer[], guard_keys bytea[], guard_revisions bigint[],
    write_owners integer[], write_keys bytea[], write_values bytea[],
    OUT stored_format integer, OUT base bigint, OUT refused integer[], OUT conflicts bytea[]
) LANGUAGE plpgsql AS $$
BEGIN
    IF current_setting('synchronous_commit') = 'off' THEN
        PERFORM set_config('synchronous_commit', 'on', true);
    END IF;

    UPDATE olmfleet.state SET revision = revision + transactions
    RETURNING format, revision - transactions INTO stored_format, base;
    IF stored_format <> known_format THEN
        RETURN;
    END IF;

    SELECT coalesce(array_agg(g.owner), '{}'), coalesce(array_agg(g.key), '{}')
    INTO refused, conflicts
    FROM unnest(guard_owners, guard_keys, guard_revisions) AS g (owner, key, revision)
    WHERE g.revision IS DISTINCT FROM
        (SELECT r.revision FROM olmfleet.records r WHERE r.key = g.key);

    DELETE FROM olmfleet.records r WHERE r.key = ANY (ARRAY(
        SELECT w.key FROM unnest(write_owners, write_keys, write_values) AS w (owner, key, value)
        WHERE w.value IS NULL AND w.owner <> ALL (refused)));

    INSERT INTO olmfleet.records
    SELECT w.key, base + w.owner, w.value
    FROM unnest(write_owners, write_keys, write_values) AS w (owner, key, value)
    WHERE w.value IS NOT NULL AND w.owner <> ALL (refused)
    ON CONFLICT (key) DO UPDATE SET revision = excluded.revision, value = excluded.value;

    -- A notification holds under 8,000 bytes, and a key at most 2,048 in hexadecimal.
    PERFORM pg_notify('olmfleet', string_agg(changed.hex, ' '))
    FROM (
        SELECT encode(w.key, 'hex') AS hex,
            sum(2 * length(w.key) + 1) OVER (ROWS UNBOUNDED PRECEDING) / 5000 AS part
        FROM unnest(write_owners, write_keys) AS w (owner, key)
        WHERE w.owner <> ALL (refused)
    ) changed
    GROUP BY changed.part ORDER BY changed.part;
END
$$;
