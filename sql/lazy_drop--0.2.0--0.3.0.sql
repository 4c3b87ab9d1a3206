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
