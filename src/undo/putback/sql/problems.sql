-- What becomes of each dropped object, and why it cannot come back.

CREATE FUNCTION pg_temp.undo_why_unsupported(o pg_temp.undo_object) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT CASE
        WHEN o.doc ? 'missed' THEN 'its definition could not be recorded: ' || (o.doc->>'missed')
        WHEN o.doc ? 'column' THEN 'a column cannot be brought back into a table that lives on'
        WHEN o.catalog = 'pg_extension'::regclass THEN 'an undo makes no extension; run CREATE EXTENSION first'
        WHEN NOT o.doc ? 'row' OR o.r->>'relkind' IN ('f', 'c', 't') OR o.r->>'prokind' IN ('a', 'w')
            OR o.r ? 'tgisinternal' THEN 'an undo cannot make this kind of object'
        WHEN o.r->>'typtype' NOT IN ('e', 'd') THEN 'of types, an undo can make only enums and domains'
        WHEN (pg_temp.undo_is_child(o) OR o.doc ? 'has_children') AND EXISTS (SELECT FROM pg_extension WHERE extname = 'timescaledb')
            THEN 'it may have been a hypertable or a chunk, whose records TimescaleDB has removed'
        WHEN pg_temp.undo_is_child(o) AND EXISTS (SELECT FROM jsonb_array_elements_text(o.doc->'parents') parent
                                                  WHERE pg_temp.undo_relation_owner(parent::oid) <> o.owner)
            THEN 'it inherited from a table of another owner'
        WHEN o.doc->'inherits' ? 'inhdetachpending' THEN 'it was being detached'
        WHEN o.r ? 'reloftype' THEN 'it was a typed table'
        WHEN o.doc ? 'has_security_label' THEN 'it had a security label'
        WHEN o.doc->'depends' @> '[{"kind": "x"}]' THEN 'it was marked as depending on an extension'
        WHEN o.doc ? 'index' AND (NOT o.doc->'index' ? 'indisvalid' OR o.oid IN (SELECT oid FROM undo_invalid_index))
            THEN 'the index was not valid'
        WHEN o.type = 'sequence' AND NOT o.doc ? 'last_value' THEN 'its value could not be recorded'
        WHEN o.r->>'relkind' = 'r' AND (SELECT count(DISTINCT name) < count(*) FROM pg_temp.undo_columns(o.doc))
            THEN 'the transaction gave the name of a dropped column to another'
    END
$$;

-- Whether what has the name of a dropped object now may stand for it. Whoever can create a table of that
-- name must not get another's rows by it.
CREATE FUNCTION pg_temp.undo_is_made_again(o pg_temp.undo_object) RETURNS bool LANGUAGE plpgsql STABLE AS $$
DECLARE
    now jsonb := pg_temp.undo_definition(o.catalog, o.now)::jsonb;
    owner oid := coalesce(now#>>'{row,relowner}', now#>>'{row,typowner}', now#>>'{row,proowner}', now#>>'{row,nspowner}')::oid;
BEGIN
    IF o.doc ? 'missed' OR owner <> o.owner AND NOT pg_temp.undo_is_superuser(owner)
        AND NOT (o.type = 'schema' AND owner = 'pg_database_owner'::regrole) THEN
        RETURN false;
    ELSIF o.fate = 'skipped' OR o.r->>'relkind' IN ('r', 'p', 'S') OR o.type IN ('schema', 'extension') THEN
        RETURN now->>'type' = o.type AND now#>'{row,relkind}' IS NOT DISTINCT FROM o.r->'relkind'
            AND (o.fate <> 'skipped' OR o.r->>'relkind' IN ('r', 'p') IS NOT TRUE);
    END IF;
    RETURN pg_temp.undo_differences(o.doc, now) IS NULL AND pg_temp.undo_texts(o.doc) = pg_temp.undo_texts(now);
END $$;

CREATE FUNCTION pg_temp.undo_decide(skip text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE undo_object o SET now = pg_temp.undo_find(o),
        fate = CASE WHEN label = ANY (skip) OR identity = ANY (skip) THEN 'skipped' ELSE 'create' END;
    UPDATE undo_object o SET fate = 'exists' WHERE CASE WHEN now IS NOT NULL THEN pg_temp.undo_is_made_again(o) END;
    -- A table that was made again keeps the definition that it has now.
    UPDATE undo_object o SET fate = 'left',
        note = CASE WHEN o.now IS NULL THEN 'its table was made again without it' ELSE 'it was made again, but differs' END
    FROM undo_object h WHERE h.oid = o.holder AND h.fate = 'exists' AND o.fate = 'create';
    UPDATE undo_object
    SET note = 'it now differs in: ' || pg_temp.undo_differences(doc, pg_temp.undo_definition(catalog, now)::jsonb)
    WHERE fate = 'exists' AND type = 'table';
    INSERT INTO undo_problem
    SELECT label, 'it was made again without row-level security' FROM undo_object o JOIN pg_class c ON c.oid = o.now
    WHERE fate = 'exists' AND type = 'table' AND r ? 'relrowsecurity' AND NOT c.relrowsecurity;
    PERFORM pg_temp.undo_mark_implied();

    INSERT INTO undo_problem
    SELECT label, problem FROM undo_object o, LATERAL (
        SELECT pg_temp.undo_why_unsupported(o)
        UNION ALL
        SELECT 'its name is taken'
        WHERE o.now IS NOT NULL AND NOT EXISTS (SELECT FROM undo_object h WHERE h.oid = o.holder AND h.now IS NOT NULL
                                                AND h.catalog = 'pg_class'::regclass AND o.catalog <> h.catalog)
           OR o.r->>'relkind' IN ('r', 'p', 'v', 'm') AND EXISTS (
               SELECT FROM pg_type WHERE typname = (o.r->>'relname')::name
               AND typnamespace = (o.r->>'relnamespace')::oid AND typelem = 0 AND typrelid = 0)
           OR o.doc ? 'index_class' AND o.now IS NULL AND to_regclass(format(
               '%I.%I', (parse_ident(o.doc->>'relation'))[1], o.r->>'conname')) IS NOT NULL
        UNION ALL
        SELECT format('role %I has been dropped or renamed', value) FROM jsonb_each_text(o.doc->'roles')
        WHERE NOT EXISTS (SELECT FROM pg_roles WHERE oid = key::oid AND rolname = value::name)
        UNION ALL
        SELECT 'one of its roles has been dropped' FROM unnest((o.r->>'polroles')::oid[]) role
        WHERE role <> 0 AND NOT EXISTS (SELECT FROM pg_roles WHERE oid = role)
        UNION ALL
        SELECT 'its tablespace has been dropped'
        FROM (VALUES (o.r), (o.doc->'index_class')) v (class) WHERE class ? 'reltablespace'
        AND NOT EXISTS (SELECT FROM pg_tablespace WHERE oid = (class->>'reltablespace')::oid)) p (problem)
    WHERE fate = 'create' AND problem IS NOT NULL;

    -- Its texts name what it depends on, so each name must still mean the same.
    INSERT INTO undo_problem
    SELECT DISTINCT o.label, format('it depends on %s %s, which has been dropped or renamed since', d.type, d.identity)
    FROM undo_dependency d JOIN undo_object o USING (n) LEFT JOIN undo_object t ON t.n = d.target
    WHERE o.fate = 'create' AND CASE
        WHEN t.n IS NULL THEN (pg_identify_object(d.catalog, d.oid, d.attnum)).identity IS DISTINCT FROM d.identity
        WHEN t.catalog = d.catalog AND t.oid = d.oid THEN d.identity <> t.identity AND NOT starts_with(d.identity, t.identity || '.')
        WHEN t.type = 'extension' AND t.fate = 'exists' THEN NOT EXISTS (
            SELECT FROM pg_depend m WHERE m.refclassid = 'pg_extension'::regclass AND m.refobjid = t.now
            AND m.classid = d.catalog AND m.deptype = 'e'
            AND (pg_identify_object(m.classid, m.objid, d.attnum)).identity IN (d.identity, rtrim(d.identity, '[]')))
    END;

    -- ATTACH PARTITION evaluates the partition's expressions, with the rights of its parent's owner.
    INSERT INTO undo_problem
    SELECT DISTINCT t.label, 'it has expressions or partitions of its own, and another owner than its parent'
    FROM undo_object t LEFT JOIN undo_object part ON part.holder = t.oid AND part.fate = 'create'
    WHERE t.fate = 'create' AND t.doc ? 'bound' AND t.owner <> pg_temp.undo_parent_owner(t)
      AND NOT pg_temp.undo_is_superuser(t.owner) 
      AND (t.r->>'relkind' = 'p'
           OR NOT part.doc ? 'inherits' AND (part.r ?& '{conbin, conislocal}' OR part.doc->'index' ?| '{indexprs, indpred}'));

    INSERT INTO undo_problem
    SELECT DISTINCT o.label, format('it is made as its owner, who first needs: GRANT USAGE, CREATE ON SCHEMA %s TO %s',
                           s.oid::regnamespace, pg_temp.undo_role(o.owner))
    FROM undo_object o JOIN pg_namespace s ON s.nspname = (parse_ident(coalesce(o.doc->>'relation', o.identity), false))[1]::name
    WHERE o.fate = 'create' AND o.catalog IN ('pg_class'::regclass, 'pg_proc'::regclass, 'pg_constraint'::regclass)
      AND (o.catalog <> 'pg_constraint'::regclass OR o.doc ? 'index')
      AND EXISTS (SELECT FROM pg_roles WHERE oid = o.owner)
      AND CASE WHEN has_schema_privilege(o.owner, s.oid, 'CREATE') AND has_schema_privilege(o.owner, s.oid, 'USAGE') THEN false
               ELSE pg_temp.undo_has_expression(o) OR o.doc ? 'index' AND pg_temp.undo_has_interpreted_support(o) END;
END $$;

-- A table's parts share its fate in silence. Anything else that depends on it has a problem of its own.
CREATE FUNCTION pg_temp.undo_spread_refusals() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    LOOP
        UPDATE undo_object SET fate = 'refused' WHERE fate = 'create' AND label IN (SELECT object FROM undo_problem);
        WITH parts AS (
            UPDATE undo_object o SET fate = h.fate, note = 'with ' || h.label FROM undo_object h
            WHERE h.oid = o.holder AND NOT h.doc ? 'column' AND h.fate IN ('skipped', 'refused')
              AND (o.fate = 'create' OR o.fate = 'refused' AND h.fate = 'skipped')
            RETURNING o.label, o.fate)
        DELETE FROM undo_problem WHERE object IN (SELECT label FROM parts WHERE fate = 'skipped');
        INSERT INTO undo_problem
        SELECT DISTINCT o.label, format('it depends on %s, which does not come back', t.label)
        FROM undo_dependency d JOIN undo_object o USING (n) JOIN undo_object t ON t.n = d.target
        WHERE o.fate = 'create' AND t.fate IN ('skipped', 'refused');
        EXIT WHEN NOT FOUND;
    END LOOP;
END $$;
