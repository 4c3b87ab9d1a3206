CREATE EXTENSION lazy_drop;
CREATE EXTENSION pg_buffercache;
CREATE EXTENSION pg_freespacemap;
CREATE EXTENSION pg_visibility;

-- The paths of some relations, with their indexes and TOAST.
CREATE FUNCTION storage_of(VARIADIC relations regclass[]) RETURNS text[] LANGUAGE sql AS $$
    WITH heaps AS (
        SELECT unnest(ARRAY[oid, nullif(reltoastrelid, 0)]) AS oid
        FROM pg_class WHERE oid = ANY (relations))
    SELECT array_agg(path)
    FROM (SELECT oid FROM heaps
          UNION SELECT indexrelid FROM pg_index JOIN heaps ON oid = indrelid) r,
         pg_relation_filepath(r.oid) path
    WHERE path IS NOT NULL
$$;

-- What is left of that storage: in the pool, and on disk under its own names or renamed.
CREATE FUNCTION remains(paths text[], OUT buffers boolean, OUT bytes boolean) LANGUAGE sql AS $$
    WITH storage AS (
        SELECT substring(path FROM '.*/') AS dir, substring(path FROM '\d+$') AS number
        FROM unnest(paths) path)
    SELECT EXISTS (SELECT FROM pg_buffercache b, storage, pg_database d
                   WHERE b.relfilenode = number::oid
                     AND b.reldatabase = d.oid AND d.datname = current_database()),
           EXISTS (SELECT FROM storage, pg_ls_dir(dir, true, false) file
                   WHERE file ~ ('^' || number || '($|[._])')
                     AND (pg_stat_file(dir || file, true)).size > 0)
           OR EXISTS (SELECT FROM storage, pg_tablespace t, pg_ls_tmpdir(t.oid)
                      WHERE name LIKE '%lazy_drop.%.' || number || '.%')
$$;

CREATE VIEW graves AS
SELECT regexp_replace(relation, '\d{4,}', 'N') AS relation, cause, tablespace, state
FROM lazy_drop.graveyard WHERE database = current_database()
ORDER BY 1, 2, 3;

-- Leaves the graveyard empty and the worker paused. A checkpoint overrides a pause, so one is taken
-- now to put off the next.
CREATE PROCEDURE start_paused() LANGUAGE plpgsql AS $$
BEGIN
    CHECKPOINT;
    PERFORM lazy_drop.drain(), lazy_drop.pause(), lazy_drop.stats_reset();
END
$$;

SELECT state, unpaced_because,
       worker_pid = (SELECT pid FROM pg_stat_activity WHERE backend_type = 'lazy_drop worker') AS shown
FROM lazy_drop.stats;
