-- The statements that give an object what its CREATE does not: options, comments and grants.

CREATE FUNCTION pg_temp.undo_option_list(options text, prefix text DEFAULT '') RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT string_agg(format('%s%I = %L', prefix, split_part(o, '=', 1), substr(o, strpos(o, '=') + 1)), ', ')
    FROM unnest(pg_temp.undo_options(options)) o
$$;

CREATE FUNCTION pg_temp.undo_tablespace(class jsonb) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT quote_ident(spcname) FROM pg_tablespace WHERE oid = (class->>'reltablespace')::oid
$$;

-- For `tgenabled` and `ev_enabled`.
CREATE FUNCTION pg_temp.undo_firing(state text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE state WHEN 'D' THEN 'DISABLE' WHEN 'A' THEN 'ENABLE ALWAYS' WHEN 'R' THEN 'ENABLE REPLICA' ELSE 'ENABLE' END
$$;

-- As COMMENT and ALTER name it.
CREATE FUNCTION pg_temp.undo_sql_name(o pg_temp.undo_object) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT CASE o.type
        WHEN 'domain constraint' THEN
            format('CONSTRAINT %I ON DOMAIN %s', o.r->>'conname', substr(o.identity, length(quote_ident(o.r->>'conname')) + 5))
        WHEN 'table constraint' THEN 'CONSTRAINT ' || o.identity
        WHEN 'statistics object' THEN 'STATISTICS ' || o.identity
        ELSE upper(o.type) || ' ' || o.identity END
$$;

-- A NULL statement is one that is not needed.
CREATE FUNCTION pg_temp.undo_attribute_statements(o pg_temp.undo_object) RETURNS SETOF text LANGUAGE plpgsql STABLE AS $$
DECLARE
    alter text := 'ALTER ' || pg_temp.undo_sql_name(o);
    index text;
BEGIN
    IF o.r->>'relkind' IN ('r', 'p', 'm') THEN
        RETURN QUERY
        SELECT replace(left(alter, 12), 'ALTER TABLE ', 'ALTER TABLE ONLY ') || substr(alter, 13)
            || format(' ALTER COLUMN %I SET ', name) || setting
        FROM pg_temp.undo_columns(o.doc), unnest(ARRAY[
            'STATISTICS ' || nullif(c->>'attstattarget', '-1'),
            'STORAGE ' || CASE nullif(c->>'attstorage', coalesce(
                    (SELECT typstorage::text FROM pg_type WHERE oid = (c->>'atttypid')::oid), ''))
                WHEN 'p' THEN 'PLAIN' WHEN 'e' THEN 'EXTERNAL' WHEN 'm' THEN 'MAIN' WHEN 'x' THEN 'EXTENDED' END,
            'COMPRESSION ' || CASE c->>'attcompression' WHEN 'p' THEN 'pglz' WHEN 'l' THEN 'lz4' END,
            '(' || pg_temp.undo_option_list(c->>'attoptions') || ')']) setting
        WHERE attnum > 0 AND setting IS NOT NULL;
    ELSIF o.doc ? 'index' THEN
        index := coalesce(o.r->>'conname', o.r->>'relname');
        alter := format('ALTER INDEX %I.%I', (parse_ident(o.doc->>'relation'))[1], index);
        RETURN NEXT alter || ' SET TABLESPACE ' || pg_temp.undo_tablespace(coalesce(o.doc->'index_class', o.r));
        RETURN QUERY SELECT format('%s ALTER COLUMN %s SET STATISTICS %s', alter, attnum, c->>'attstattarget')
                     FROM pg_temp.undo_columns(o.doc) WHERE c->>'attstattarget' <> '-1';
        RETURN NEXT 'COMMENT ON' || substr(alter, 6) || ' IS ' || quote_literal(o.doc#>>'{index_comment,description}');
        IF o.doc->'index' ? 'indisclustered' THEN
            RETURN NEXT format('ALTER TABLE %s CLUSTER ON %I', o.doc->>'relation', index);
        END IF;
        IF o.doc->'index' ? 'indisreplident' THEN
            RETURN NEXT format('ALTER TABLE ONLY %s REPLICA IDENTITY USING INDEX %I', o.doc->>'relation', index);
        END IF;
    ELSIF o.type = 'statistics object' THEN
        RETURN NEXT alter || ' SET STATISTICS ' || nullif(o.r->>'stxstattarget', '-1');
    ELSIF o.type = 'rule' AND o.r->>'ev_enabled' <> 'O' THEN
        RETURN NEXT format('ALTER TABLE %s %s RULE %I', o.doc->>'relation', pg_temp.undo_firing(o.r->>'ev_enabled'), o.r->>'rulename');
    END IF;
END $$;

CREATE FUNCTION pg_temp.undo_comment_statements(o pg_temp.undo_object) RETURNS SETOF text LANGUAGE sql STABLE AS $$
    SELECT format('COMMENT ON %s IS %L', CASE objsubid WHEN 0 THEN pg_temp.undo_sql_name(o)
                  ELSE format('COLUMN %s.%I', o.identity, pg_temp.undo_column_name(o.doc, objsubid)) END, description)
    FROM jsonb_to_recordset(o.doc->'comments') c (objsubid int, description text)
$$;

-- Takes back what the owner and ALTER DEFAULT PRIVILEGES give to a new object.
CREATE FUNCTION pg_temp.undo_revoke(target text, owner oid) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT format('REVOKE ALL ON %s FROM %s', target, string_agg(pg_temp.undo_role(role), ', ' ORDER BY role))
    FROM (SELECT 0::oid UNION SELECT owner UNION SELECT grantee FROM pg_default_acl, aclexplode(defaclacl)) r (role)
$$;

-- In their old order, in which a grantor has got a privilege before passing it on.
CREATE FUNCTION pg_temp.undo_grant_statements(o pg_temp.undo_object) RETURNS TABLE (statement text, role oid)
LANGUAGE plpgsql STABLE AS $$
DECLARE
    target text := CASE WHEN o.r->>'relkind' IN ('v', 'm') THEN 'TABLE ' || o.identity ELSE pg_temp.undo_sql_name(o) END;
    is_replaced bool := o.r ?| '{relacl, typacl, proacl, nspacl}' OR o.type = 'schema' OR EXISTS (SELECT FROM pg_default_acl);
BEGIN
    IF is_replaced THEN
        RETURN QUERY SELECT pg_temp.undo_revoke(target, o.owner), NULL::oid;
    END IF;
    RETURN QUERY
    SELECT format('GRANT %s ON %s TO %s%s', string_agg(privilege_type || columns, ', '), target,
                  pg_temp.undo_role(grantee), CASE WHEN is_grantable THEN ' WITH GRANT OPTION' END),
           nullif(grantor, o.owner)
    FROM (SELECT -100 AS attnum, '' AS columns, pg_temp.undo_grants(o.doc) AS acl WHERE is_replaced
          UNION ALL
          SELECT attnum, format(' (%I)', name), (c->>'attacl')::aclitem[] FROM pg_temp.undo_columns(o.doc) WHERE c ? 'attacl') a,
         unnest(acl) WITH ORDINALITY i (item, place), aclexplode(ARRAY[item])
    GROUP BY attnum, place, grantor, grantee, is_grantable ORDER BY attnum, place, is_grantable;
END $$;
