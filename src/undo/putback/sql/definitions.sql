-- The steps that make the dropped objects again.

-- Merely to parse a constant can run a domain's CHECK, so only its owner may make such an object.
CREATE FUNCTION pg_temp.undo_has_expression(o pg_temp.undo_object) RETURNS bool LANGUAGE sql IMMUTABLE AS $$
    SELECT (o.r ?| '{conbin, adbin, tgqual, polqual, polwithcheck, ev_action, stxexprs, proargdefaults, prosqlbody}'
        OR o.r->>'relkind' IN ('v', 'm') OR o.doc->'index' ?| '{indexprs, indpred}'
        OR pg_temp.undo_is_child(o) OR o.doc ? 'is_like_parent' OR o.doc->'partitioned' ? 'partexprs' OR o.doc @? '$.columns[*].attgenerated') IS TRUE
$$;

CREATE FUNCTION pg_temp.undo_relation_owner(relation oid) RETURNS oid LANGUAGE sql STABLE AS $$
    SELECT coalesce(
        (SELECT relowner FROM pg_class WHERE oid = relation),
        (SELECT coalesce((SELECT relowner FROM pg_class WHERE oid = o.now), o.owner) FROM undo_object o
         WHERE o.oid = relation AND o.r ? 'relowner'))
$$;

CREATE FUNCTION pg_temp.undo_parent_owner(o pg_temp.undo_object) RETURNS oid LANGUAGE sql STABLE AS $$
    SELECT pg_temp.undo_relation_owner((o.doc#>>'{inherits,inhparent}')::oid)
$$;

CREATE FUNCTION pg_temp.undo_dependency_name(o pg_temp.undo_object, oid text) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT d->>'identity' FROM jsonb_array_elements(o.doc->'depends') d WHERE d->>'oid' = oid AND NOT d ? 'column' LIMIT 1
$$;

CREATE FUNCTION pg_temp.undo_storage_clauses(o pg_temp.undo_object) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT concat(
        ' USING ' || coalesce((SELECT quote_ident(amname) FROM pg_am WHERE oid = (o.r->>'relam')::oid),
                              pg_temp.undo_dependency_name(o, o.r->>'relam')),
        ' WITH (' || nullif(concat_ws(', ', pg_temp.undo_option_list(o.r->>'reloptions'),
                                      pg_temp.undo_option_list(o.doc#>>'{toast,reloptions}', 'toast.')), '') || ')',
        ' TABLESPACE ' || pg_temp.undo_tablespace(o.r))
$$;

CREATE FUNCTION pg_temp.undo_sequence_options(s jsonb) RETURNS text LANGUAGE sql IMMUTABLE AS $$
    SELECT format('INCREMENT BY %s MINVALUE %s MAXVALUE %s START WITH %s CACHE %s %sCYCLE', s->'seqincrement',
                  s->'seqmin', s->'seqmax', s->'seqstart', s->'seqcache', CASE WHEN NOT s ? 'seqcycle' THEN 'NO ' END)
$$;

-- Whether a parent, dropped or not, generates the column of this name.
CREATE FUNCTION pg_temp.undo_is_generated_above(o pg_temp.undo_object, column_name text) RETURNS bool LANGUAGE sql STABLE AS $$
    SELECT EXISTS (
        SELECT FROM jsonb_array_elements_text(o.doc->'parents') parent
        WHERE EXISTS (SELECT FROM pg_attribute WHERE attrelid = parent::oid AND attname = column_name::name AND attgenerated <> '')
           OR EXISTS (SELECT FROM undo_object p, pg_temp.undo_columns(p.doc) c
                      WHERE p.oid = parent::oid AND c.name = column_name AND c.c ? 'attgenerated'))
$$;

CREATE FUNCTION pg_temp.undo_create_table(o pg_temp.undo_object) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT format('CREATE %sTABLE %s (%s)', CASE o.r->>'relpersistence' WHEN 'u' THEN 'UNLOGGED ' END, o.identity,
        string_agg(concat(
            quote_ident(name), ' ', c->>'type', ' COLLATE ' || (c->>'collation'),
            -- A child gets its parent's expression, and in 15 may not repeat it.
            CASE WHEN c ? 'attgenerated' AND NOT (pg_temp.undo_is_child(o) AND pg_temp.undo_is_generated_above(o, name)
                                                 AND current_setting('server_version_num')::int < 160000)
            THEN format(' GENERATED ALWAYS AS (%s) %s',
                (SELECT g.doc->>'definition' FROM undo_object g WHERE g.holder = o.oid AND (g.r->>'adnum')::int = attnum),
                CASE c->>'attgenerated' WHEN 's' THEN 'STORED' ELSE 'VIRTUAL' END) END,
            CASE WHEN c ? 'attnotnull' AND current_setting('server_version_num')::int < 180000 THEN ' NOT NULL' END),
            ', ' ORDER BY attnum) FILTER (WHERE c ? 'attislocal' OR NOT pg_temp.undo_is_child(o)))
        || concat(
            (SELECT ' INHERITS (' || string_agg(pg_temp.undo_dependency_name(o, parent), ', ' ORDER BY place) || ')'
             FROM jsonb_array_elements_text(o.doc->'parents') WITH ORDINALITY p (parent, place) WHERE pg_temp.undo_is_child(o)),
            ' PARTITION BY ' || (o.doc->>'partition_key'), pg_temp.undo_storage_clauses(o))
    FROM pg_temp.undo_columns(o.doc) WHERE attnum > 0
$$;

CREATE FUNCTION pg_temp.undo_create_statement(o pg_temp.undo_object) RETURNS text LANGUAGE plpgsql STABLE AS $$
DECLARE
    definition text := o.doc->>'definition';
    relation text := o.doc->>'relation';
    options text;
BEGIN
    CASE o.type
    WHEN 'schema' THEN
        RETURN 'CREATE SCHEMA ' || o.identity;
    WHEN 'table' THEN
        IF o.doc ? 'is_like_parent' THEN
            RETURN format('CREATE %sTABLE %s (LIKE %s INCLUDING CONSTRAINTS INCLUDING GENERATED)%s',
                CASE o.r->>'relpersistence' WHEN 'u' THEN 'UNLOGGED ' END, o.identity,
                pg_temp.undo_dependency_name(o, o.doc#>>'{inherits,inhparent}'), pg_temp.undo_storage_clauses(o));
        END IF;
        RETURN pg_temp.undo_create_table(o);
    WHEN 'view', 'materialized view' THEN
        RETURN format('CREATE %s%s%s AS %s%s', pg_temp.undo_sql_name(o),
            (SELECT ' (' || string_agg(quote_ident(name), ', ' ORDER BY attnum) || ')' FROM pg_temp.undo_columns(o.doc) WHERE attnum > 0),
            pg_temp.undo_storage_clauses(o), rtrim(definition, ';'), CASE WHEN o.type <> 'view' THEN ' WITH NO DATA' END);
    WHEN 'sequence' THEN
        options := pg_temp.undo_sequence_options(o.doc->'sequence');
        IF o.doc->>'is_identity' IS DISTINCT FROM 'true' THEN
            RETURN format('CREATE SEQUENCE %s AS %s %s', o.identity, (o.doc#>>'{sequence,seqtypid}')::oid::regtype, options);
        END IF;
        RETURN format('ALTER TABLE %s ALTER COLUMN %I ADD GENERATED %s AS IDENTITY (SEQUENCE NAME %s %s)',
            o.doc->>'owning_table', o.doc->>'owning_name',
            (SELECT CASE c->>'attidentity' WHEN 'a' THEN 'ALWAYS' WHEN 'd' THEN 'BY DEFAULT' END
             FROM undo_object t, pg_temp.undo_columns(t.doc)
             WHERE t.oid = o.holder AND t.type = 'table' AND attnum = (o.doc->>'owning_column')::int), o.identity, options);
    WHEN 'type' THEN
        IF o.r->>'typtype' = 'd' THEN
            RETURN concat('CREATE DOMAIN ', o.identity, ' AS ', o.doc->>'base', ' COLLATE ' || (o.doc->>'collation'),
                CASE WHEN o.r ? 'typnotnull' AND current_setting('server_version_num')::int < 170000 THEN ' NOT NULL' END);
        END IF;
        RETURN format('CREATE TYPE %s AS ENUM (%s)', o.identity, (
            SELECT string_agg(quote_literal(l->>'enumlabel'), ', ' ORDER BY (l->>'enumsortorder')::real)
            FROM jsonb_array_elements(o.doc->'labels') l));
    WHEN 'function', 'procedure' THEN
        RETURN regexp_replace(definition, '^CREATE OR REPLACE', 'CREATE');
    WHEN 'default value' THEN
        RETURN format('ALTER TABLE ONLY %s ALTER COLUMN %I SET DEFAULT %s', relation, (parse_ident(substr(o.identity, 5)))[3], definition);
    WHEN 'domain constraint' THEN
        RETURN format('ALTER DOMAIN %s ADD CONSTRAINT %I %s', pg_temp.undo_dependency_name(o, o.r->>'contypid'), o.r->>'conname', definition);
    WHEN 'table constraint' THEN
        -- Core prints the options of an exclusion constraint's index, but not those of a key's.
        options := CASE WHEN o.r->>'contype' IN ('p', 'u') THEN pg_temp.undo_option_list(o.doc#>>'{index_class,reloptions}') END;
        IF options IS NOT NULL THEN
            definition := concat(substring(definition FROM '^.*\)'), ' WITH (', options, ')', substring(definition FROM '[^)]*$'));
        END IF;
        RETURN format('ALTER TABLE %s%s ADD CONSTRAINT %I %s', CASE WHEN o.doc ? 'index' THEN 'ONLY ' END, relation, o.r->>'conname', definition);
    WHEN 'policy' THEN
        RETURN concat('CREATE POLICY ', o.identity, CASE WHEN NOT o.r ? 'polpermissive' THEN ' AS RESTRICTIVE' END, ' FOR ',
            CASE o.r->>'polcmd' WHEN 'r' THEN 'SELECT' WHEN 'a' THEN 'INSERT' WHEN 'w' THEN 'UPDATE' WHEN 'd' THEN 'DELETE' ELSE 'ALL' END,
            ' TO ', (SELECT string_agg(pg_temp.undo_role(role), ', ') FROM unnest((o.r->>'polroles')::oid[]) role),
            ' USING (' || (o.doc->>'using') || ')', ' WITH CHECK (' || (o.doc->>'check') || ')');
    WHEN 'publication relation' THEN
        RETURN concat(
            'ALTER PUBLICATION ', pg_temp.undo_dependency_name(o, o.r->>'prpubid'), ' ADD TABLE ONLY ', relation,
            (SELECT ' (' || string_agg(quote_ident((parse_ident(d->>'identity'))[3]), ', ') || ')'
             FROM (SELECT DISTINCT d - 'kind' FROM jsonb_array_elements(o.doc->'depends') d) deps (d)
             WHERE d->>'column' = ANY (string_to_array(o.r->>'prattrs', ' '))),
            ' WHERE (' || (o.doc->>'using') || ')');
    WHEN 'publication namespace' THEN
        RETURN format('ALTER PUBLICATION %s ADD TABLES IN SCHEMA %s',
            pg_temp.undo_dependency_name(o, o.r->>'pnpubid'), pg_temp.undo_dependency_name(o, o.r->>'pnnspid'));
    WHEN 'index', 'trigger', 'rule', 'statistics object' THEN
        RETURN definition;
    END CASE;
END $$;

CREATE FUNCTION pg_temp.undo_add(
    place int, object text, statement text, role oid DEFAULT NULL, action text DEFAULT 'define', kept bigint DEFAULT NULL,
    relation text DEFAULT NULL, schemas oid[] DEFAULT NULL)
RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF statement IS NOT NULL THEN
        INSERT INTO undo_step VALUES ($1, $2, $3, $4, $5, $6, $7, $8);
    END IF;
END $$;

-- A foreign key is checked by its table's owner, who may lack REFERENCES on another's table. To add one
-- that is NOT VALID runs no one's code, and to validate it needs no privilege.
CREATE FUNCTION pg_temp.undo_plan_foreign_key(o pg_temp.undo_object) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    statement text := pg_temp.undo_create_statement(o);
    relkind text := coalesce((SELECT relkind::text FROM pg_class WHERE oid = o.holder),
                             (SELECT r->>'relkind' FROM undo_object WHERE oid = o.holder AND r ? 'relkind'));
BEGIN
    IF o.r ? 'conparentid' THEN
        -- It must be there before ATTACH PARTITION would copy the parent's.
        o.position := least(o.position, pg_temp.undo_phase('attach') - 1);
    END IF;
    IF NOT o.r ? 'convalidated' THEN
        PERFORM pg_temp.undo_add(o.position, o.label, statement);
    ELSIF relkind = 'p' OR pg_has_role(o.owner, pg_temp.undo_relation_owner((o.r->>'confrelid')::oid), 'USAGE') THEN
        PERFORM pg_temp.undo_add(o.position, o.label, statement, o.owner);
    ELSE
        PERFORM pg_temp.undo_add(o.position, o.label, statement || ' NOT VALID');
        PERFORM pg_temp.undo_add(o.position, o.label,
            format('ALTER TABLE %s VALIDATE CONSTRAINT %I', o.doc->>'relation', o.r->>'conname'), o.owner);
    END IF;
END $$;

CREATE FUNCTION pg_temp.undo_plan_table(o pg_temp.undo_object) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    alter text := 'ALTER TABLE ONLY ' || o.identity;
    attach int := pg_temp.undo_phase('attach');
    parent text := pg_temp.undo_dependency_name(o, o.doc#>>'{inherits,inhparent}');
    parent_owner oid := pg_temp.undo_parent_owner(o);
BEGIN
    -- A child gets its parent's defaults, but may have had none.
    IF pg_temp.undo_is_child(o) THEN
        PERFORM pg_temp.undo_add(o.position, o.label, alter || string_agg(format(' ALTER COLUMN %I %s', name, change), ','), o.owner)
        FROM pg_temp.undo_columns(o.doc), unnest(ARRAY[
            CASE WHEN NOT c ? 'attgenerated' THEN 'DROP DEFAULT' END,
            CASE WHEN c ? 'attnotnull' AND current_setting('server_version_num')::int < 180000 THEN 'SET NOT NULL' END]) change
        WHERE c->>'attinhcount' <> '0' AND change IS NOT NULL;
    END IF;
    IF o.doc ? 'bound' THEN
        -- ATTACH PARTITION asks for the owner of both tables.
        IF parent_owner <> o.owner THEN
            PERFORM pg_temp.undo_add(attach, o.label, alter || ' OWNER TO ' || pg_temp.undo_role(parent_owner));
        END IF;
        PERFORM pg_temp.undo_add(attach, o.label, format('ALTER TABLE %s ATTACH PARTITION %s %s', parent, o.identity, o.doc->>'bound'),
            parent_owner, 'attach', relation => parent);
        IF parent_owner <> o.owner THEN
            PERFORM pg_temp.undo_add(attach, o.label, alter || ' OWNER TO ' || pg_temp.undo_role(o.owner));
        END IF;
    END IF;
    PERFORM pg_temp.undo_add(pg_temp.undo_phase('behaviour'), o.label, alter || change) FROM unnest(ARRAY[
        ' REPLICA IDENTITY ' || CASE o.r->>'relreplident' WHEN 'f' THEN 'FULL' WHEN 'n' THEN 'NOTHING' END,
        CASE WHEN o.r ? 'relrowsecurity' THEN ' ENABLE ROW LEVEL SECURITY' END,
        CASE WHEN o.r ? 'relforcerowsecurity' THEN ' FORCE ROW LEVEL SECURITY' END]) change
    WHERE change IS NOT NULL;
END $$;

CREATE FUNCTION pg_temp.undo_operator_schemas(o pg_temp.undo_object) RETURNS oid[] LANGUAGE sql STABLE AS $$
    SELECT ARRAY(SELECT to_regnamespace(substring(identity FROM '^((?:"[^"]*")+|[^.]*)\.'))::oid
                 FROM undo_dependency WHERE n = o.n AND type = 'operator')
$$;

CREATE FUNCTION pg_temp.undo_plan_object(o pg_temp.undo_object) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    maker oid := CASE WHEN pg_temp.undo_has_expression(o) THEN o.owner END;
    has_grants bool := o.r ?| '{typowner, proowner, nspowner}' OR o.r->>'relkind' IN ('r', 'p', 'v', 'm', 'S');
    is_identity bool := o.doc->>'is_identity' IS NOT DISTINCT FROM 'true';
BEGIN
    -- These fold the constants in a table's checks, or in its partition key.
    IF o.type = 'table constraint' AND o.r->>'contype' = 'n' OR o.type IN ('trigger', 'index', 'table constraint') AND (
        EXISTS (SELECT FROM pg_partitioned_table WHERE partrelid = o.holder AND partexprs IS NOT NULL)
        OR EXISTS (SELECT FROM undo_object WHERE oid = o.holder AND doc->'partitioned' ? 'partexprs')) THEN
        maker := o.owner;
    END IF;
    IF o.is_implied THEN
        -- A child's copy may have been valid where its parent's check was not.
        PERFORM pg_temp.undo_add(pg_temp.undo_phase('behaviour'), o.label,
            format('ALTER TABLE %s VALIDATE CONSTRAINT %I', o.doc->>'relation', o.r->>'conname'), o.owner)
        WHERE o.r->>'contype' = 'c' AND o.r ? 'convalidated';
    ELSIF o.r->>'contype' = 'f' THEN
        PERFORM pg_temp.undo_plan_foreign_key(o);
    ELSIF o.doc ? 'index' THEN
        PERFORM pg_temp.undo_plan_index(o, maker);
    ELSE
        PERFORM pg_temp.undo_add(o.position, o.label, pg_temp.undo_create_statement(o), maker, schemas => pg_temp.undo_operator_schemas(o));
    END IF;
    IF (has_grants OR o.type = 'statistics object') AND maker IS NULL AND NOT is_identity AND o.owner <> pg_temp.undo_caller() THEN
        PERFORM pg_temp.undo_add(o.position, o.label, format('ALTER %s OWNER TO %s', pg_temp.undo_sql_name(o), pg_temp.undo_role(o.owner)));
    END IF;
    PERFORM pg_temp.undo_add(o.position, o.label, s) FROM pg_temp.undo_attribute_statements(o) s WHERE s IS NOT NULL;
    IF o.doc->'comments' <> '[]' THEN
        PERFORM pg_temp.undo_add(pg_temp.undo_phase('trigger states'), o.label, s) FROM pg_temp.undo_comment_statements(o) s;
    END IF;
    IF has_grants THEN
        -- A schema is last, since its objects' owners may need more than they had until then.
        PERFORM pg_temp.undo_add(greatest(o.position, pg_temp.undo_phase(CASE o.type WHEN 'schema' THEN 'analyze' ELSE 'grants' END)),
            o.label, statement, role) FROM pg_temp.undo_grant_statements(o);
    END IF;

    CASE
    WHEN o.type = 'schema' THEN
        -- No one else sees it yet, and its own grants replace these before the end.
        PERFORM pg_temp.undo_add(o.position, o.label, format('GRANT USAGE ON SCHEMA %s TO PUBLIC', o.identity));
        PERFORM pg_temp.undo_add(o.position, o.label, format('GRANT USAGE, CREATE ON SCHEMA %s TO %s', o.identity, roles)),
                pg_temp.undo_add(pg_temp.undo_phase('analyze') - 1, o.label, format('REVOKE ALL ON SCHEMA %s FROM %s', o.identity, roles))
        FROM (SELECT string_agg(DISTINCT pg_temp.undo_role(key::oid), ', ') AS roles
              FROM undo_object m, jsonb_each(m.doc->'roles')
              WHERE m.fate = 'create' AND key::oid = m.owner AND m.owner <> o.owner AND m.r->>'relkind' IS DISTINCT FROM 'S'
                AND m.n IN (SELECT n FROM undo_dependency WHERE target = o.n)) owners
        WHERE roles IS NOT NULL;
    WHEN o.type = 'table' THEN
        PERFORM pg_temp.undo_plan_table(o);
    WHEN o.type = 'type' THEN
        PERFORM pg_temp.undo_add(o.position, o.label, 'ALTER DOMAIN ' || o.identity || ' SET DEFAULT ' || (o.doc->>'definition'), o.owner);
    WHEN o.type = 'materialized view' AND o.r ? 'relispopulated' THEN
        PERFORM pg_temp.undo_add(pg_temp.undo_phase('refresh') + o.position % 1000 + o.position / 1000 * 50, o.label,
            'REFRESH MATERIALIZED VIEW ' || o.identity, o.owner, 'refresh');
    WHEN o.type = 'sequence' THEN
        IF o.holder IS NOT NULL AND NOT is_identity THEN
            PERFORM pg_temp.undo_add(pg_temp.undo_phase('parts'), o.label,
                format('ALTER SEQUENCE %s OWNED BY %s.%I', o.identity, o.doc->>'owning_table', o.doc->>'owning_name'));
        END IF;
        IF is_identity OR o.r->>'relpersistence' = 'u' THEN
            PERFORM pg_temp.undo_add(o.position, o.label,
                format('ALTER SEQUENCE %s SET %sLOGGED', o.identity, CASE o.r->>'relpersistence' WHEN 'u' THEN 'UN' END));
        END IF;
    WHEN o.type = 'trigger' AND (o.r->>'tgenabled' <> 'O' OR o.is_implied) THEN
        PERFORM pg_temp.undo_add(pg_temp.undo_phase('trigger states') + o.position % 1000, o.label, format(
            'ALTER TABLE ONLY %s %s TRIGGER %I', o.doc->>'relation', pg_temp.undo_firing(o.r->>'tgenabled'), o.r->>'tgname'));
    WHEN o.doc ? 'index' THEN
        -- ATTACH PARTITION has done this, unless both tables live on.
        PERFORM pg_temp.undo_add(pg_temp.undo_phase('attach') + 1, o.label,
            format('ALTER INDEX %s ATTACH PARTITION %s', d.identity, o.identity), o.owner, 'attach')
        FROM undo_dependency d WHERE d.n = o.n AND d.kind = 'P' AND o.type = 'index'
          AND EXISTS (SELECT FROM pg_class WHERE oid = o.holder);
    ELSE
        NULL;
    END CASE;
END $$;
