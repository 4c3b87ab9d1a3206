\echo Use "ALTER EXTENSION lazy_drop UPDATE" to load this file. \quit

CREATE FUNCTION lazy_drop.orphans(
    timeout interval DEFAULT '1 minute',
    OUT relfilenode oid,
    OUT path text,
    OUT bytes bigint,
    OUT modified_at timestamptz,
    OUT reclaimable boolean,
    OUT reason text)
RETURNS SETOF record
AS 'MODULE_PATHNAME', 'lazy_drop_orphans' LANGUAGE c;

-- It checks for itself that the caller is a superuser.
CREATE FUNCTION lazy_drop.reclaim(relfilenodes oid[]) RETURNS bigint
AS 'MODULE_PATHNAME', 'lazy_drop_reclaim' LANGUAGE c;

REVOKE ALL ON FUNCTION lazy_drop.orphans(interval), lazy_drop.reclaim(oid[]) FROM PUBLIC;

CREATE FUNCTION lazy_drop.kept_by_database_rows(
    OUT database oid,
    OUT tables bigint,
    OUT bytes bigint,
    OUT first_expires_at timestamptz)
RETURNS SETOF record ROWS 3
AS 'MODULE_PATHNAME', 'lazy_drop_kept_by_database_rows' LANGUAGE c;

CREATE VIEW lazy_drop.kept_by_database AS
SELECT d.datname AS database, k.tables, k.bytes, k.first_expires_at
FROM lazy_drop.kept_by_database_rows() k
LEFT JOIN pg_catalog.pg_database d ON d.oid OPERATOR(pg_catalog.=) k.database;

-- It checks for itself that the caller stands for the table's former owner.
CREATE FUNCTION lazy_drop.keep_longer(id bigint, duration interval) RETURNS timestamptz
AS 'MODULE_PATHNAME', 'lazy_drop_keep_longer' LANGUAGE c;

REVOKE ALL ON FUNCTION lazy_drop.kept_by_database_rows(), lazy_drop.keep_longer(bigint, interval)
FROM PUBLIC;
GRANT EXECUTE ON FUNCTION lazy_drop.kept_by_database_rows() TO pg_monitor;
GRANT SELECT ON lazy_drop.kept_by_database TO pg_monitor;

-- These check for themselves that the caller is a superuser.
CREATE FUNCTION lazy_drop.undo(
    xid xid8, new_rows text DEFAULT 'keep', skip text[] DEFAULT '{}',
    OUT object text,
    OUT outcome text,
    OUT rows bigint,
    OUT note text)
RETURNS SETOF record ROWS 100
AS 'MODULE_PATHNAME', 'lazy_drop_undo' LANGUAGE c;

CREATE FUNCTION lazy_drop.undo_plan(
    xid xid8, new_rows text DEFAULT 'keep', skip text[] DEFAULT '{}',
    OUT object text,
    OUT statement text,
    OUT problem text)
RETURNS SETOF record ROWS 100
AS 'MODULE_PATHNAME', 'lazy_drop_undo_plan' LANGUAGE c;

REVOKE ALL ON FUNCTION lazy_drop.undo(xid8, text, text[]), lazy_drop.undo_plan(xid8, text, text[])
FROM PUBLIC;
