-- Comparing a recorded definition with that of an object of today.

-- A table's columns, with those that its transaction had dropped before it.
CREATE FUNCTION pg_temp.undo_columns(doc jsonb) RETURNS TABLE (attnum int, name text, c jsonb)
LANGUAGE sql IMMUTABLE ROWS 20 AS $$
    SELECT (c->>'attnum')::int, c->>'attname', c FROM jsonb_array_elements(doc->'columns') c
$$;

-- Dropped columns leave gaps in the numbers, so these are compared by name.
CREATE FUNCTION pg_temp.undo_column_name(doc jsonb, number int) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT name FROM pg_temp.undo_columns(doc) WHERE attnum = number
$$;

-- What an object's owner has, and everyone else, until the first GRANT or REVOKE.
CREATE FUNCTION pg_temp.undo_grants(doc jsonb) RETURNS aclitem[] LANGUAGE sql STABLE AS $$
    SELECT coalesce(
        coalesce(doc#>>'{row,relacl}', doc#>>'{row,typacl}', doc#>>'{row,proacl}', doc#>>'{row,nspacl}')::aclitem[],
        CASE
            WHEN doc#>>'{row,relkind}' = 'S' THEN acldefault('s', (doc#>>'{row,relowner}')::oid)
            WHEN doc#>>'{row,relkind}' IN ('r', 'p', 'v', 'm') THEN acldefault('r', (doc#>>'{row,relowner}')::oid)
            WHEN doc->'row' ? 'typowner' THEN acldefault('T', (doc#>>'{row,typowner}')::oid)
            WHEN doc->'row' ? 'proowner' THEN acldefault('f', (doc#>>'{row,proowner}')::oid)
            WHEN doc->'row' ? 'nspowner' THEN acldefault('n', (doc#>>'{row,nspowner}')::oid)
        END)
$$;

-- Options without the version of an attribute, which core keeps among them for itself.
CREATE FUNCTION pg_temp.undo_options(options text) RETURNS text[] LANGUAGE sql IMMUTABLE STRICT AS $$
    SELECT array_agg(o) FROM unnest(options::text[]) o WHERE o NOT LIKE 'pg\_attver=%'
$$;

-- All that must be equal, which is whatever is not named here. What is left out is an OID or a column's
-- number that the dependencies and texts cover, or changes with use.
CREATE FUNCTION pg_temp.undo_attributes(doc jsonb) RETURNS jsonb LANGUAGE plpgsql STABLE AS $$
DECLARE
    unstable constant text[] := '{
        oid, relnamespace, relfilenode, reltoastrelid, relacl, relispopulated, reloftype,
        connamespace, conrelid, contypid, conindid, conparentid, confrelid, conkey, confkey,
        confdelsetcols, adrelid, adnum, indexrelid, indrelid, indkey, indcollation, seqrelid,
        partrelid, partdefid, partattrs, partcollation, tgrelid, tgparentid, tgfoid, tgconstrrelid,
        tgconstraint, tgattr, ev_class, polrelid, stxrelid, stxnamespace, stxkeys, prrelid, prattrs,
        pnnspid, typnamespace, typarray, typbasetype, typcollation, typacl, pronamespace, prorettype,
        proargtypes, proallargtypes, provariadic, proacl, nspacl, attnum, atttypid, attcollation,
        attoptions, attacl, relam, indclass, partclass, conexclop, prolang, prosupport, protrftypes,
        typoutput, typsend, typanalyze}';
    -- Only for a check and for NOT NULL does this mean anything.
    of_row constant text[] := unstable || CASE WHEN doc#>>'{row,contype}' NOT IN ('c', 'n') THEN '{connoinherit}'::text[] END;
    -- From 18 on NOT NULL is a constraint, and is compared as one.
    of_columns constant text[] := unstable || CASE
        WHEN current_setting('server_version_num')::int >= 180000 THEN '{attnotnull}'::text[] END;
BEGIN
    RETURN jsonb_strip_nulls(
        coalesce((doc->'row') - of_row, '{}') || coalesce((doc->'index') - unstable, '{}')
        || coalesce((doc->'index_class') - unstable, '{}') || coalesce((doc->'sequence') - unstable, '{}')
        || coalesce((doc->'partitioned') - unstable, '{}')
        || jsonb_build_object(
            'TOAST options', doc#>'{toast,reloptions}',
            'number of parents', jsonb_array_length(doc->'parents'),
            'base type', doc->'base',
            'collation', doc->'collation',
            'labels', (SELECT jsonb_agg(l->'enumlabel' ORDER BY (l->>'enumsortorder')::real)
                       FROM jsonb_array_elements(doc->'labels') l),
            'grants', (SELECT jsonb_agg(g::text ORDER BY g::text) FROM unnest(pg_temp.undo_grants(doc)) g),
            'comment of the index', doc#>'{index_comment,description}',
            'comments', (SELECT jsonb_object_agg(
                             coalesce(pg_temp.undo_column_name(doc, (c->>'objsubid')::int), ''), c->'description')
                         FROM jsonb_array_elements(doc->'comments') c),
            'dependencies', (SELECT jsonb_agg(DISTINCT d->>'identity') FROM jsonb_array_elements(doc->'depends') d
                             -- A foreign key may choose another of two equal indexes.
                             WHERE doc#>>'{row,contype}' IS DISTINCT FROM 'f' OR d->>'type' <> 'index'),
            'columns', (SELECT jsonb_agg(
                            CASE WHEN doc ? 'index' THEN jsonb_build_array(c->'attstattarget')
                            ELSE c - of_columns || jsonb_build_object(
                                'options', pg_temp.undo_options(c->>'attoptions'),
                                'grants', (SELECT jsonb_agg(g::text ORDER BY g::text)
                                           FROM unnest((c->>'attacl')::aclitem[]) g))
                            END ORDER BY attnum)
                        FROM pg_temp.undo_columns(doc))));
END $$;

-- The names of the attributes that differ, or NULL.
CREATE FUNCTION pg_temp.undo_differences(old jsonb, new jsonb) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    before jsonb := pg_temp.undo_attributes(old);
    after jsonb := pg_temp.undo_attributes(new);
BEGIN
    IF before = after THEN
        RETURN NULL;
    END IF;
    RETURN (SELECT string_agg(key, ', ' ORDER BY key)
            FROM jsonb_each(before) b FULL JOIN jsonb_each(after) a USING (key)
            WHERE b.value IS DISTINCT FROM a.value);
END $$;

-- Core's parser does not always build the tree that it has printed: `x IN ('a')` on a varchar comes back
-- with its casts in other places. So texts are compared apart from the attributes.
CREATE FUNCTION pg_temp.undo_texts(doc jsonb) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT concat_ws(' ', doc->>'definition', doc->>'partition_key', doc->>'bound', doc->>'using', doc->>'check')
$$;

-- The object that has the name of a recorded one now, or NULL.
CREATE FUNCTION pg_temp.undo_find(o pg_temp.undo_object) RETURNS oid LANGUAGE plpgsql STABLE AS $$
DECLARE
    relation oid := to_regclass(o.doc->>'relation');
BEGIN
    CASE o.catalog::text
    WHEN 'pg_class' THEN
        RETURN CASE WHEN NOT o.doc ? 'column' THEN to_regclass(o.identity) END;
    WHEN 'pg_type' THEN
        RETURN (SELECT oid FROM pg_type WHERE typname = (parse_ident(o.identity))[2]::name
                AND typnamespace = to_regnamespace(quote_ident((parse_ident(o.identity))[1])));
    WHEN 'pg_proc' THEN
        RETURN (SELECT oid FROM pg_proc WHERE proname = (o.r->>'proname')::name
                AND (pg_identify_object('pg_proc'::regclass, oid, 0)).identity = o.identity);
    WHEN 'pg_namespace' THEN
        RETURN to_regnamespace(o.identity);
    WHEN 'pg_extension' THEN
        RETURN (SELECT oid FROM pg_extension WHERE quote_ident(extname) = o.identity);
    WHEN 'pg_constraint' THEN
        RETURN (SELECT oid FROM pg_constraint
                WHERE conrelid = coalesce(relation, 0) AND conname = (o.r->>'conname')::name
                  AND (relation IS NOT NULL OR (pg_identify_object('pg_constraint'::regclass, oid, 0)).identity = o.identity));
    WHEN 'pg_attrdef' THEN
        RETURN (SELECT oid FROM pg_attrdef WHERE adrelid = relation
                AND (pg_identify_object('pg_attrdef'::regclass, oid, 0)).identity = o.identity);
    WHEN 'pg_trigger' THEN
        RETURN (SELECT oid FROM pg_trigger WHERE tgrelid = relation AND tgname = (o.r->>'tgname')::name);
    WHEN 'pg_rewrite' THEN
        RETURN (SELECT oid FROM pg_rewrite WHERE ev_class = relation AND rulename = (o.r->>'rulename')::name);
    WHEN 'pg_policy' THEN
        RETURN (SELECT oid FROM pg_policy WHERE polrelid = relation AND polname = (o.r->>'polname')::name);
    WHEN 'pg_statistic_ext' THEN
        RETURN (SELECT oid FROM pg_statistic_ext WHERE stxname = (o.r->>'stxname')::name
                AND (pg_identify_object('pg_statistic_ext'::regclass, oid, 0)).identity = o.identity);
    WHEN 'pg_publication_rel' THEN
        RETURN (SELECT oid FROM pg_publication_rel WHERE prrelid = relation AND prpubid = (o.r->>'prpubid')::oid);
    WHEN 'pg_publication_namespace' THEN
        RETURN (SELECT oid FROM pg_publication_namespace
                WHERE (pg_identify_object('pg_publication_namespace'::regclass, oid, 0)).identity = o.identity);
    ELSE
        RETURN NULL;
    END CASE;
END $$;
