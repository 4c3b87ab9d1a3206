-- The tables of one undo, and what all of its scripts use.
--
-- These scripts run as a superuser, and so never read or write a user's table themselves: even to plan a
-- query can run its owner's code. That goes through undo_execute. A recorded text enters a statement
-- only as core has printed it, and a name only through format's %I or %L. A loop in which an owner's code
-- runs is over an array, since that code could move the cursor of a loop over a query.

DO $$
DECLARE
    library text := (SELECT probin FROM pg_proc WHERE oid = 'lazy_drop.undo'::regproc);
BEGIN
    EXECUTE format($sql$
        CREATE FUNCTION pg_temp.undo_definition(catalog oid, object oid) RETURNS text
        AS %1$L, 'lazy_drop_undo_definition' LANGUAGE c STRICT;
        CREATE FUNCTION pg_temp.undo_kept_columns(id bigint)
        RETURNS TABLE (name text, number int, type oid, modifier int, is_generated int)
        AS %1$L, 'lazy_drop_undo_kept_columns' LANGUAGE c STRICT;
        CREATE FUNCTION pg_temp.undo_require_room(ids bigint[]) RETURNS void
        AS %1$L, 'lazy_drop_undo_require_room' LANGUAGE c;
        CREATE FUNCTION pg_temp.undo_execute(role oid, statement text, action text, id bigint) RETURNS bigint
        AS %1$L, 'lazy_drop_undo_execute' LANGUAGE c
    $sql$, library);
END $$;

-- The recorded lines.
CREATE TEMP TABLE undo_line (n bigint, catalog oid, oid oid, doc jsonb) USING heap;
-- Those that were not valid when their table was truncated.
CREATE TEMP TABLE undo_invalid_index (oid oid) USING heap;
CREATE TEMP TABLE undo_kept (id bigint, oid oid, relfilenode oid, owner oid, is_in_part bool) USING heap;

-- What was dropped. Its fate is one of:
--   create   it comes back;
--   exists   it has been made again, and that one stands for it;
--   left     it belongs to a table that has been made again without it;
--   skipped  the caller has named it, or its table;
--   refused  it has a problem, or its table has.
CREATE TEMP TABLE undo_object (
    n bigint PRIMARY KEY,
    catalog regclass,
    oid oid,
    type text,
    identity text,
    label text,
    doc jsonb,
    -- Its catalog row.
    r jsonb,
    -- The table or domain that it belongs to.
    holder oid,
    -- Its own, or else its holder's.
    owner oid,
    fate text DEFAULT 'create',
    -- The object that has its name now.
    now oid,
    -- Core makes it by itself, as a copy of the parent table's.
    is_implied bool DEFAULT false,
    position int,
    note text
) USING heap;
CREATE INDEX ON undo_object (oid);
CREATE INDEX ON undo_object (holder);

-- `target` is the dropped object that is depended on, or else NULL.
CREATE TEMP TABLE undo_dependency (
    n bigint, catalog oid, oid oid, attnum int, kind text, type text, identity text, target bigint
) USING heap;

-- The tables that get rows. `now` is NULL until a dropped one has been made.
CREATE TEMP TABLE undo_load (
    label text, name text, oid oid, kept bigint, now oid, is_new bool, owner oid, has_rows bool
) USING heap;

CREATE TEMP TABLE undo_problem (object text, problem text) USING heap;

-- A step without a role is the caller's. Its statement then holds no expression, and reads no table.
CREATE TEMP TABLE undo_step (
    position int,
    object text,
    statement text,
    role oid,
    action text DEFAULT 'define',
    kept bigint,
    -- A table or sequence that must still be the role's when the statement runs.
    relation text,
    -- Those of the operators that it uses.
    schemas oid[],
    rows bigint,
    n int GENERATED ALWAYS AS IDENTITY
) USING heap;

-- Steps run by phase. Within one, an object comes after all that it depends on.
CREATE FUNCTION pg_temp.undo_phase(phase text) RETURNS int LANGUAGE sql IMMUTABLE AS $$
    SELECT 1000 * array_position(ARRAY[
        'shells', 'not null', 'disable', 'set aside', 'load', 'parts', 'attach', 'behaviour', 'grants',
        'foreign keys', 'trigger states', 'refresh', 'sequences', 'analyze'], phase)
$$;

CREATE FUNCTION pg_temp.undo_role(role oid) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE role WHEN 0 THEN 'PUBLIC' ELSE quote_ident(pg_get_userbyid(role)) END
$$;

CREATE FUNCTION pg_temp.undo_caller() RETURNS oid LANGUAGE sql STABLE AS $$
    SELECT oid FROM pg_roles WHERE rolname = current_user
$$;

CREATE FUNCTION pg_temp.undo_is_superuser(role oid) RETURNS bool LANGUAGE sql STABLE AS $$
    SELECT EXISTS (SELECT FROM pg_roles WHERE oid = role AND rolsuper)
$$;

-- The schemas of the search_path that the session began with, as `role` would have them.
CREATE FUNCTION pg_temp.undo_usual_schemas(role oid) RETURNS oid[] LANGUAGE plpgsql SET search_path = pg_catalog, pg_temp AS $$
DECLARE
    usual text;
    names name[];
BEGIN
    -- pg_settings has it too, but lists all settings for that, and this runs for each index.
    SET LOCAL search_path TO DEFAULT;
    usual := pg_catalog.current_setting('search_path');
    SET LOCAL search_path = pg_catalog, pg_temp;
    PERFORM set_config('search_path', replace(usual, '"$user"', coalesce(role::regrole::text, '"$user"')), true);
    names := pg_catalog.current_schemas(false);
    SET LOCAL search_path = pg_catalog, pg_temp;
    RETURN ARRAY(SELECT quote_ident(name)::regnamespace::oid FROM unnest(names) name);
END $$;

-- Whether a statement may use an "=" that core has printed as keywords, and so without its schema.
CREATE FUNCTION pg_temp.undo_has_unnamed_equals(statement text) RETURNS bool LANGUAGE sql IMMUTABLE AS $$
    SELECT statement ~ 'DISTINCT FROM|NULLIF\(|\mCASE\s+(?!\s|WHEN )|USING \(| IN \('
$$;

-- What another role has in a schema that could be chosen for a built-in function or operator of a statement.
-- A call with one argument is taken for a cast if a type has its name.
CREATE FUNCTION pg_temp.undo_overloads(statement text, role oid, schema oid) RETURNS SETOF text LANGUAGE sql STABLE AS $$
    SELECT pg_describe_object(catalog, oid, 0)
    FROM (SELECT catalog, oid, owner
          FROM (SELECT tableoid, oid, proowner, proname FROM pg_proc WHERE pronamespace = schema
                UNION ALL
                SELECT tableoid, oid, typowner, typname FROM pg_type WHERE typnamespace = schema AND typrelid = 0
               ) callable (catalog, oid, owner, name)
          WHERE quote_ident(name) IN (SELECT called[1] FROM regexp_matches(statement, '(?<![\w.])("?\w+"?)\(', 'g') called)
            AND EXISTS (SELECT FROM pg_proc WHERE proname = name AND pronamespace = 'pg_catalog'::regnamespace)
          UNION ALL
          SELECT tableoid, oid, oprowner FROM pg_operator o
          WHERE oprnamespace = schema
            AND (strpos(statement, oprname) > 0 OR oprname = '=' AND pg_temp.undo_has_unnamed_equals(statement))
            AND EXISTS (SELECT FROM pg_operator WHERE oprname = o.oprname AND oprnamespace = 'pg_catalog'::regnamespace)) candidates
    WHERE owner IS DISTINCT FROM role AND NOT pg_temp.undo_is_superuser(owner)
$$;

-- Puts `schemas` on the search_path of a statement that was printed for the pinned one. JOIN ... USING,
-- IS DISTINCT FROM and the like are printed without their operator's schema, and an index's function may look names
-- up as it runs. A schema with another role's overload is left out.
CREATE FUNCTION pg_temp.undo_with_path(statement text, role oid, schemas oid[]) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT concat('SET LOCAL search_path = pg_catalog, ', string_agg(schema::regnamespace || ', ', '' ORDER BY position),
                  'pg_temp; ', statement)
    FROM (SELECT schema, min(n) FROM unnest(schemas) WITH ORDINALITY given (schema, n) GROUP BY schema) path (schema, position)
    WHERE NOT EXISTS (SELECT FROM pg_temp.undo_overloads(statement, role, schema))
$$;

-- What can be chosen for a built-in object where `schemas` has pg_catalog after others.
CREATE FUNCTION pg_temp.undo_hiding(schemas oid[]) RETURNS SETOF text LANGUAGE sql STABLE AS $$
    WITH named (catalog, oid, schema, name, arguments) AS NOT MATERIALIZED (
        -- With defaults or VARIADIC, a function takes more than one list of arguments.
        SELECT tableoid, oid, pronamespace, proname, CASE WHEN pronargdefaults = 0 AND provariadic = 0 THEN proargtypes::text END
        FROM pg_proc
        UNION ALL SELECT tableoid, oid, oprnamespace, oprname, oprleft || ' ' || oprright FROM pg_operator
        UNION ALL SELECT tableoid, oid, typnamespace, typname, NULL FROM pg_type
        UNION ALL SELECT tableoid, oid, relnamespace, relname, NULL FROM pg_class
        UNION ALL SELECT tableoid, oid, collnamespace, collname, NULL FROM pg_collation
        UNION ALL SELECT tableoid, oid, cfgnamespace, cfgname, NULL FROM pg_ts_config
        UNION ALL SELECT tableoid, oid, dictnamespace, dictname, NULL FROM pg_ts_dict)
    SELECT pg_describe_object(own.catalog, own.oid, 0)
    FROM unnest(schemas[:array_position(schemas, 'pg_catalog'::regnamespace::oid) - 1]) earlier
    JOIN named own ON own.schema = earlier
    JOIN named built_in ON (built_in.catalog, built_in.name) = (own.catalog, own.name)
    WHERE built_in.schema = 'pg_catalog'::regnamespace AND (built_in.arguments = own.arguments) IS NOT FALSE
      -- This changes no result. It spares the scans of the catalogs where the path does not name pg_catalog.
      AND 'pg_catalog'::regnamespace::oid = ANY (schemas)
$$;

-- Without one of its usual schemas, or with pg_catalog moved to the front, an index's function could find another
-- helper, and make wrong entries.
CREATE FUNCTION pg_temp.undo_why_not_built(step pg_temp.undo_step, usual oid[]) RETURNS text LANGUAGE sql AS $$
    SELECT coalesce(
        (SELECT 'another role''s ' || string_agg(DISTINCT overload, ', ') || ' could be chosen for a built-in one'
         FROM unnest(usual || step.schemas) schema, pg_temp.undo_overloads(step.statement, step.role, schema) overload),
        (SELECT min(hiding) || ' hides a built-in one, because search_path has its schema before pg_catalog'
         FROM pg_temp.undo_hiding(usual) hiding))
$$;

-- A schema's owner may replace any table in it, from another session.
CREATE FUNCTION pg_temp.undo_require_owner(relation text, role oid) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_class WHERE oid = to_regclass(relation) AND relowner = role) THEN
        RAISE insufficient_privilege USING MESSAGE = format('%s has been replaced during the undo', relation);
    END IF;
END $$;

CREATE FUNCTION pg_temp.undo_read(definitions text, tables text) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    name text;
BEGIN
    -- An owner's code must not write the plan, by default privileges or as a member of pg_write_all_data.
    FOREACH name IN ARRAY '{line, invalid_index, kept, object, dependency, load, problem, step}'::text[] LOOP
        EXECUTE format('ALTER TABLE pg_temp.undo_%s ENABLE ROW LEVEL SECURITY', name);
        EXECUTE pg_temp.undo_revoke('pg_temp.undo_' || name, pg_temp.undo_caller());
    END LOOP;

    INSERT INTO undo_line
    SELECT n, (doc->>'catalog')::oid, (doc->>'oid')::oid, doc
    FROM (SELECT n, line::jsonb AS doc
          FROM string_to_table(definitions, E'\n') WITH ORDINALITY AS l (line, n)
          WHERE line <> '' OFFSET 0) lines;

    INSERT INTO undo_invalid_index
    SELECT DISTINCT index::oid FROM undo_line, jsonb_array_elements_text(doc->'invalid_indexes') index;

    INSERT INTO undo_kept
    SELECT k.* FROM string_to_table(tables, E'\n') line, jsonb_populate_record(NULL::undo_kept, nullif(line, '')::jsonb) k
    WHERE line <> '';
    ANALYZE undo_line (catalog, oid), undo_kept;
END $$;

CREATE FUNCTION pg_temp.undo_clean_up() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    EXECUTE (SELECT 'DROP FUNCTION ' || string_agg(format('pg_temp.%I', proname), ', ')
             FROM pg_proc
             WHERE pronamespace = pg_my_temp_schema() AND proname >= 'undo_' AND proname LIKE 'undo\_%'
               AND age(xmin) <= 0);
    DROP TABLE pg_temp.undo_line, pg_temp.undo_invalid_index, pg_temp.undo_kept, pg_temp.undo_object,
        pg_temp.undo_dependency, pg_temp.undo_load, pg_temp.undo_problem, pg_temp.undo_step;
END $$;
