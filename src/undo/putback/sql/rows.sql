-- The steps that put rows back, and move sequences on.

CREATE FUNCTION pg_temp.undo_name(relation oid) RETURNS text LANGUAGE sql STABLE AS $$
    SELECT (pg_identify_object('pg_class'::regclass, relation, 0)).identity
$$;

-- If the transaction truncated a table and then dropped it, the rows from before it are the ones to return.
CREATE FUNCTION pg_temp.undo_list_loads(skip text[]) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO undo_load (label, name, oid, kept, now, is_new, owner)
    SELECT coalesce(o.label, concat_ws(' ', e.doc->>'type', e.doc->>'identity')), coalesce(o.identity, e.doc->>'identity'),
           e.oid, CASE WHEN NOT k.is_in_part THEN k.id END,
           CASE WHEN o.n IS NOT NULL THEN o.now ELSE (
               SELECT oid FROM pg_class c WHERE relkind = 'r' AND (
                   oid = e.oid OR oid = to_regclass(e.doc->>'identity') AND pg_temp.undo_name(e.oid) IS NULL
                   AND (relowner = k.owner OR pg_temp.undo_is_superuser(relowner)))) END,
           o.fate IS NOT DISTINCT FROM 'create', o.owner
    FROM (SELECT DISTINCT ON (oid) oid, doc FROM undo_line
          WHERE doc ? 'truncated' AND NOT doc ? 'is_partitioned' OR doc#>>'{row,relkind}' = 'r' ORDER BY oid, n) e
    LEFT JOIN undo_object o ON o.oid = e.oid AND o.type = 'table'
    LEFT JOIN undo_kept k ON k.oid = e.oid AND k.relfilenode = coalesce(e.doc->>'truncated', e.doc#>>'{row,relfilenode}')::oid
    WHERE (o.fate IN ('create', 'exists') OR o.n IS NULL AND e.doc ? 'truncated')
      AND NOT (e.doc ? 'is_empty' AND k.id IS NULL);
    DELETE FROM undo_load WHERE label = ANY (skip) OR name = ANY (skip) OR EXISTS (
        SELECT FROM pg_partition_ancestors(now) a, pg_temp.undo_name(a.relid) parent
        WHERE parent = ANY (skip) OR 'table ' || parent = ANY (skip));

    WITH lost AS (DELETE FROM undo_load WHERE kept IS NULL OR now IS NULL AND NOT is_new RETURNING *)
    INSERT INTO undo_problem
    SELECT label, CASE WHEN kept IS NULL THEN 'its rows are not kept, or not all of them, or they cannot be read'
                       ELSE 'it has been dropped since' END FROM lost;
    UPDATE undo_load l SET name = pg_temp.undo_name(now), owner = c.relowner FROM pg_class c WHERE c.oid = l.now AND NOT is_new;
    -- One has taken the name of another.
    INSERT INTO undo_problem
    SELECT label, format('its rows and those of another table would both go into %s', name) FROM undo_load
    WHERE NOT is_new AND now IN (SELECT now FROM undo_load WHERE NOT is_new GROUP BY now HAVING count(*) > 1);

    INSERT INTO undo_problem
    SELECT 'kept table ' || id, 'it was a member of an extension, or its drop was not recorded'
    FROM undo_kept k WHERE NOT EXISTS (SELECT FROM undo_line l WHERE l.oid = k.oid AND l.doc ? 'identity');
END $$;

-- A TRUNCATE builds a table's indexes anew, also one that a failed CREATE INDEX CONCURRENTLY had left.
CREATE FUNCTION pg_temp.undo_indexes_made_valid() RETURNS TABLE (label text, note text) LANGUAGE sql AS $$
    SELECT 'index ' || pg_temp.undo_name(indexrelid), 'it was not valid until the TRUNCATE, and now is'
    FROM undo_invalid_index JOIN pg_index ON indexrelid = oid AND indisvalid
$$;

-- An assignment would round or cut values in silence, so each column must be just what it was.
CREATE FUNCTION pg_temp.undo_column_problems(l pg_temp.undo_load) RETURNS SETOF text LANGUAGE sql AS $$
    WITH RECURSIVE now (name, number, type, modifier, generated) AS (
        SELECT attname::text, attnum, atttypid, atttypmod, attgenerated FROM pg_attribute
        WHERE attrelid = l.now AND attnum > 0 AND NOT attisdropped
        UNION ALL
        SELECT name, number, typbasetype, greatest(modifier, typtypmod), generated
        FROM now JOIN pg_type ON oid = type AND typtype = 'd')
    SELECT format('column %I ', coalesce(k.name, n.name)) || problem
    FROM pg_temp.undo_kept_columns(l.kept) k
    FULL JOIN (SELECT * FROM now WHERE (SELECT typtype FROM pg_type WHERE oid = type) <> 'd') n ON n.name = k.name COLLATE "C",
    LATERAL (SELECT CASE
        WHEN k.name IS NULL THEN CASE WHEN l.is_new AND n.generated = '' THEN 'has no kept values' END
        WHEN n.name IS NULL OR l.now = l.oid AND n.number <> k.number THEN 'has been dropped or renamed'
        WHEN (n.type, n.modifier) <> (k.type, k.modifier) THEN
            format('was %s, and is now %s', format_type(k.type, k.modifier), format_type(n.type, n.modifier))
        WHEN n.generated <> '' AND k.is_generated = 0 THEN 'is now generated' END) p (problem)
    WHERE problem IS NOT NULL
$$;

-- The query for the kept rows that a unique or exclusion constraint would refuse, or NULL if there is none.
CREATE FUNCTION pg_temp.undo_conflict_query(l pg_temp.undo_load) RETURNS text LANGUAGE sql STABLE AS $$
    WITH keys AS (
        SELECT i.indexrelid, i.indnullsnotdistinct, k, format('k%s_%s', i.indexrelid, k) AS alias,
               '(' || pg_get_indexdef(i.indexrelid, k, false) || ')' AS expression,
               coalesce(pg_get_expr(i.indpred, i.indrelid), 'true') AS predicate,
               ' COLLATE ' || nullif(i.indcollation[k - 1], 0)::regcollation::text AS collated,
               (SELECT format('OPERATOR(%s.%s)', oprnamespace::regnamespace, oprname) FROM pg_operator
                WHERE oid = coalesce(x.conexclop[k], (
                    SELECT amopopr FROM pg_opclass c JOIN pg_amop ON amopfamily = opcfamily AND amopstrategy = 3
                    AND amoplefttype = opcintype AND amoprighttype = opcintype WHERE c.oid = i.indclass[k - 1]))) AS operator
        FROM pg_index i LEFT JOIN pg_constraint x ON x.conindid = i.indexrelid AND x.conexclop IS NOT NULL,
             generate_series(1, i.indnkeyatts) k
        WHERE i.indrelid = l.now AND i.indisready AND (i.indisunique OR i.indisexclusion)
          -- A key on a column that was added since is left to the load itself.
          AND NOT EXISTS (SELECT FROM pg_attribute WHERE attrelid = l.now AND attnum > 0
                          AND (attnum = ANY (i.indkey) OR attnum IN (
                              SELECT refobjsubid FROM pg_depend
                              WHERE classid = 'pg_class'::regclass AND objid = i.indexrelid AND refobjid = l.now))
                          AND attname::text NOT IN (SELECT name COLLATE "C" FROM pg_temp.undo_kept_columns(l.kept))))
    SELECT format('SELECT FROM (SELECT %s FROM kept_rows) kept WHERE %s', string_agg(outputs, ', '), string_agg(test, ' OR '))
    FROM (SELECT string_agg(format('CASE WHEN %s THEN %s END AS %s', predicate, expression, alias), ', ')
                     || format(', %s AS p%s', predicate, indexrelid) AS outputs,
                 format('kept.p%s AND EXISTS (SELECT FROM ONLY %s WHERE %s AND %s)', indexrelid, l.name, predicate,
                     string_agg(format(CASE WHEN indnullsnotdistinct THEN '(%1$s%2$s %3$s kept.%4$s OR %1$s IS NULL AND kept.%4$s IS NULL)'
                                            ELSE '%1$s%2$s %3$s kept.%4$s' END, expression, collated, operator, alias), ' AND ')) AS test
          FROM keys GROUP BY indexrelid, predicate) indexes
    HAVING count(*) > 0
$$;

CREATE FUNCTION pg_temp.undo_count_conflicts(l pg_temp.undo_load, query text) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    schemas oid[] := pg_temp.undo_usual_schemas(l.owner) || ARRAY(
        SELECT oprnamespace FROM pg_index
        JOIN pg_depend ON classid = 'pg_class'::regclass AND objid = indexrelid
        JOIN pg_operator o ON refclassid = o.tableoid AND refobjid = o.oid
        WHERE indrelid = l.now);
BEGIN
    PERFORM pg_temp.undo_require_owner(l.name, l.owner);
    RETURN pg_temp.undo_execute(l.owner, pg_temp.undo_with_path(query, l.owner, schemas), 'count', l.kept);
END $$;

CREATE FUNCTION pg_temp.undo_check_loads(sets_aside bool) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    l undo_load;
    query text;
    conflicts bigint;
    with_rows oid[] := '{}';
BEGIN
    FOREACH l IN ARRAY ARRAY(SELECT one FROM undo_load one WHERE NOT is_new) LOOP
        BEGIN
            -- As the first query on the table, this also has core cache its indexes' expressions for the load.
            PERFORM pg_temp.undo_require_owner(l.name, l.owner);
            l.has_rows := pg_temp.undo_execute(l.owner, format('SELECT FROM ONLY %s LIMIT 1', l.name), 'look', NULL) > 0;
            IF l.has_rows THEN
                with_rows := with_rows || l.oid;
            END IF;
            INSERT INTO undo_problem SELECT l.label, problem FROM pg_temp.undo_column_problems(l) problem;
            CONTINUE WHEN FOUND OR sets_aside OR NOT l.has_rows;
            query := pg_temp.undo_conflict_query(l);
            CONTINUE WHEN query IS NULL;
            conflicts := pg_temp.undo_count_conflicts(l, query);
            INSERT INTO undo_problem
            SELECT l.label, format('%s of its kept rows conflict with new ones; see new_rows => ''set_aside''', conflicts)
            WHERE conflicts > 0;
        EXCEPTION WHEN datatype_mismatch OR data_corrupted OR object_not_in_prerequisite_state OR insufficient_privilege THEN
            INSERT INTO undo_problem VALUES (l.label, SQLERRM);
        END;
    END LOOP;
    UPDATE undo_load SET has_rows = oid IN (SELECT unnest(with_rows));
END $$;

-- If a table's rows stay away, new ones may have their keys. Old rows that refer to those would pass the
-- foreign key, and come to belong to someone else.
CREATE FUNCTION pg_temp.undo_refuse_referring_rows() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    LOOP
        WITH RECURSIVE good AS (SELECT * FROM undo_load WHERE label NOT IN (SELECT object FROM undo_problem)),
        recorded (name, oid) AS (
            SELECT doc->>'identity', oid FROM undo_line
            WHERE (doc ? 'truncated' AND NOT doc ? 'is_partitioned' OR doc#>>'{row,relkind}' = 'r')
              AND NOT doc ? 'is_empty' AND oid NOT IN (SELECT oid FROM good)
            UNION
            -- The rows of a dropped partition were its parent's too.
            SELECT name, (doc#>>'{inherits,inhparent}')::oid FROM recorded JOIN undo_line USING (oid) WHERE doc ? 'bound'),
        absent AS (
            SELECT DISTINCT name, e.oid, coalesce(c.oid, to_regclass(l.doc->>'identity')) AS now
            FROM recorded e LEFT JOIN pg_class c ON c.oid = e.oid
            LEFT JOIN undo_line l ON l.oid = e.oid AND l.catalog = 'pg_class'::regclass AND NOT l.doc ? 'column'),
        keys (label, referenced) AS (
            SELECT label, confrelid FROM good JOIN pg_constraint ON conrelid = now AND contype = 'f'
            UNION ALL
            SELECT l.label, (k.r->>'confrelid')::oid FROM good l JOIN undo_object k ON k.holder = l.oid
            WHERE k.r->>'contype' = 'f')
        INSERT INTO undo_problem
        SELECT DISTINCT label, format('it refers to table %s, whose rows do not come back', name)
        FROM absent JOIN keys ON referenced IN (oid, now) OR referenced IN (SELECT pg_partition_ancestors(now))
        WHERE now IS NOT NULL;
        EXIT WHEN NOT FOUND;
    END LOOP;
    PERFORM pg_temp.undo_spread_refusals();
END $$;

-- The operators of a constraint that are not built in.
CREATE FUNCTION pg_temp.undo_operators(relation oid, key name) RETURNS oid[] LANGUAGE sql STABLE AS $$
    SELECT ARRAY(SELECT DISTINCT refobjid FROM pg_constraint c JOIN pg_depend ON classid = c.tableoid AND objid = c.oid
                 WHERE conrelid = relation AND conname = key AND refclassid = 'pg_operator'::regclass ORDER BY 1)
$$;

-- Nothing fires again, and no foreign key acts. A deferrable key's trigger stays on, since it is the check.
-- Rows that a NOT VALID constraint has tolerated must pass it again.
CREATE FUNCTION pg_temp.undo_plan_silence(l pg_temp.undo_load) RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_temp.undo_add(pg_temp.undo_phase('disable'), l.label, format('ALTER TABLE ONLY %s %s', l.name, string_agg(off, ', '))),
            pg_temp.undo_add(pg_temp.undo_phase('load') + 1, l.label, format('ALTER TABLE ONLY %s %s', l.name, string_agg(back, ', ')))
    FROM (SELECT format('DISABLE TRIGGER %I', tgname), format('%s TRIGGER %I', pg_temp.undo_firing(tgenabled::text), tgname)
          FROM pg_trigger WHERE tgrelid = l.now AND tgenabled <> 'D' AND tgfoid <> 'unique_key_recheck'::regproc
          UNION ALL
          SELECT format('DISABLE RULE %I', rulename), format('%s RULE %I', pg_temp.undo_firing(ev_enabled::text), rulename)
          FROM pg_rewrite WHERE ev_class = l.now AND ev_enabled <> 'D') changes (off, back)
    HAVING count(*) > 0;

    PERFORM pg_temp.undo_add(pg_temp.undo_phase('disable'), l.label, format('ALTER TABLE %s DROP CONSTRAINT %I', l.name, conname)),
            pg_temp.undo_add(pg_temp.undo_phase('load') + 1, l.label,
                format('ALTER TABLE %s ADD CONSTRAINT %I %s', l.name, conname, pg_get_constraintdef(oid)), l.owner,
                schemas => ARRAY(SELECT oprnamespace FROM pg_operator o WHERE o.oid = ANY (pg_temp.undo_operators(l.now, conname)))),
            pg_temp.undo_add(pg_temp.undo_phase('load') + 2, l.label,
                format('SELECT %1$L WHERE pg_temp.undo_operators(%2$L, %1$L) <> %3$L', conname, l.now, pg_temp.undo_operators(l.now, conname)),
                action => 'check operators'),
            pg_temp.undo_add(pg_temp.undo_phase('load') + 2, l.label,
                format('COMMENT ON CONSTRAINT %I ON %s IS ', conname, l.name) || quote_literal(obj_description(oid, 'pg_constraint')))
    FROM pg_constraint WHERE conrelid = l.now AND contype IN ('c', 'n') AND NOT convalidated AND coninhcount = 0
      AND (connoinherit OR NOT EXISTS (SELECT FROM pg_inherits WHERE inhparent = l.now));
END $$;

-- The new table ends up as one of `restore` does: the caller's, with no grants.
CREATE FUNCTION pg_temp.undo_plan_set_aside(l pg_temp.undo_load, xid xid8) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    phase int := pg_temp.undo_phase('set aside');
    class pg_class := (SELECT c FROM pg_class c WHERE oid = l.now);
    suffix text := '_set_aside_' || xid;
    stem text := class.relname;
    aside text;
BEGIN
    IF octet_length(stem || suffix) > 63 THEN
        suffix := '_' || l.now || suffix;
        WHILE octet_length(stem || suffix) > 63 LOOP
            stem := left(stem, -1);
        END LOOP;
    END IF;
    aside := format('%s.%I', class.relnamespace::regnamespace, stem || suffix);
    INSERT INTO undo_problem SELECT l.label, format('the name %s is taken', aside) WHERE to_regclass(aside) IS NOT NULL;
    IF class.relreplident <> 'f' AND pg_get_replica_identity_index(l.now) IS NULL THEN
        INSERT INTO undo_problem
        SELECT l.label, format('its new rows cannot be set aside, since publication %I publishes deletes and it has no replica identity', pubname)
        FROM pg_publication, pg_get_publication_tables(pubname::text) published
        WHERE pubdelete AND (published.relid = l.now OR published.relid IN (SELECT pg_partition_ancestors(l.now)));
    END IF;

    PERFORM pg_temp.undo_add(phase, 'table ' || aside, format('CREATE TABLE %s (%s)', aside, string_agg(
        concat(quote_ident(attname), ' ', format_type(atttypid, atttypmod), ' COLLATE ' || nullif(attcollation, 0)::regcollation::text),
        ', ' ORDER BY attnum)))
    FROM pg_attribute WHERE attrelid = l.now AND attnum > 0 AND NOT attisdropped;
    PERFORM pg_temp.undo_add(phase, 'table ' || aside, format('GRANT INSERT ON %s TO %s', aside, pg_temp.undo_role(l.owner)));
    PERFORM pg_temp.undo_add(phase, 'table ' || aside, format('INSERT INTO %s SELECT * FROM ONLY %s', aside, l.name),
        l.owner, 'set aside', relation => l.name);
    PERFORM pg_temp.undo_add(phase, 'table ' || aside, pg_temp.undo_revoke(aside, l.owner));
    PERFORM pg_temp.undo_add(phase, 'table ' || aside, format('GRANT ALL ON %s TO %I', aside, current_user));
    PERFORM pg_temp.undo_add(phase, 'table ' || aside, format('ALTER TABLE %s ENABLE ROW LEVEL SECURITY', aside)) WHERE class.relrowsecurity;
    PERFORM pg_temp.undo_add(phase, l.label, 'DELETE FROM ONLY ' || l.name, l.owner, 'delete', relation => l.name);
END $$;

-- Has core check a foreign key's rows in one table, by a copy of the key that is taken back. That also
-- works in a cycle, for a temporal key, and for an owner who may not read the other table.
CREATE FUNCTION pg_temp.undo_check_foreign_key(relation regclass, key name) RETURNS text LANGUAGE plpgsql AS $$
DECLARE
    detail text;
BEGIN
    PERFORM pg_temp.undo_execute(NULL, format('ALTER TABLE %s ADD CONSTRAINT lazy_drop_check %s NOT VALID',
        relation, regexp_replace(pg_get_constraintdef(oid), ' NOT VALID$', '')), 'define', NULL)
    FROM pg_constraint WHERE conrelid = relation AND conname = key;
    PERFORM pg_temp.undo_execute(relowner, format('ALTER TABLE %s VALIDATE CONSTRAINT lazy_drop_check', relation), 'define', NULL)
    FROM pg_class WHERE oid = relation;
    RAISE SQLSTATE 'LD000';
EXCEPTION
    WHEN SQLSTATE 'LD000' THEN
        RETURN NULL;
    WHEN foreign_key_violation THEN
        GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
        RETURN detail;
END $$;

CREATE FUNCTION pg_temp.undo_plan_loads(xid xid8, sets_aside bool) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    l undo_load;
    columns text;
BEGIN
    FOR l IN SELECT * FROM undo_load WHERE label NOT IN (SELECT object FROM undo_problem) ORDER BY oid LOOP
        IF l.is_new THEN
            columns := (SELECT string_agg(quote_ident(name), ', ' ORDER BY attnum) FROM undo_object o, pg_temp.undo_columns(o.doc)
                        WHERE o.oid = l.oid AND o.type = 'table' AND attnum > 0 AND NOT c ? 'attgenerated');
        ELSE
            columns := (SELECT string_agg(quote_ident(name), ', ' ORDER BY attnum) FROM pg_temp.undo_kept_columns(l.kept)
                        JOIN pg_attribute ON attrelid = l.now AND attname = name::name AND attgenerated = '');
            PERFORM pg_temp.undo_plan_silence(l);
            IF sets_aside AND l.has_rows THEN
                PERFORM pg_temp.undo_plan_set_aside(l, xid);
            END IF;
        END IF;
        PERFORM pg_temp.undo_add(pg_temp.undo_phase('load'), l.label, concat('INSERT INTO ', l.name, ' (' || columns || ')',
            ' OVERRIDING SYSTEM VALUE SELECT ', columns, ' FROM kept_rows'), l.owner, 'load', l.kept, l.name);
        PERFORM pg_temp.undo_add(pg_temp.undo_phase('sequences') + 1, l.label, 'ANALYZE ' || l.name, l.owner, 'analyze');
    END LOOP;
    PERFORM pg_temp.undo_add(pg_temp.undo_phase('sequences') + 2, label, 'ANALYZE ' || identity, owner, 'analyze')
    FROM undo_object WHERE fate = 'create' AND r->>'relkind' = 'm' AND r ? 'relispopulated';

    -- While the tables whose rows were set aside are empty, no row elsewhere may refer to them: it would
    -- come to mean an old row. A key has further rows in pg_constraint for the partitions that it refers to.
    INSERT INTO undo_step (position, object, statement, action)
    SELECT DISTINCT pg_temp.undo_phase(CASE WHEN is_referring THEN 'set aside' ELSE 'foreign keys' END) + 999,
           format('table constraint %I on %s', c.conname, pg_temp.undo_name(c.conrelid)),
           format('SELECT pg_temp.undo_check_foreign_key(%L, %L)', pg_temp.undo_name(c.conrelid), c.conname),
           CASE WHEN is_referring THEN 'check references' ELSE 'check key' END
    FROM (SELECT c.oid, false FROM undo_load t JOIN pg_constraint c ON c.conrelid = t.now AND c.convalidated WHERE NOT t.is_new
          UNION ALL
          SELECT c.oid, true FROM undo_load t
          JOIN pg_constraint c ON c.confrelid = t.now OR c.confrelid IN (SELECT pg_partition_ancestors(t.now))
          WHERE sets_aside AND t.has_rows) wanted (key, is_referring)
    JOIN pg_constraint c ON c.oid = key AND c.contype = 'f' JOIN pg_class t ON t.oid = c.conrelid AND t.relkind = 'r'
    WHERE NOT EXISTS (SELECT FROM pg_constraint p WHERE p.oid = c.conparentid AND p.conrelid = c.conrelid)
      AND to_jsonb(c)->>'conenforced' IS DISTINCT FROM 'false';
END $$;

-- ALTER SEQUENCE keeps nextval out, and gives the sequence new storage, so that a ROLLBACK takes setval back.
CREATE FUNCTION pg_temp.undo_plan_sequences() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    s record;
BEGIN
    FOR s IN
        SELECT coalesce(pg_temp.undo_name(now), recorded.identity) AS name, recorded.*, now,
               coalesce(seqincrement, increment) AS step, coalesce(relowner, owner) AS role
        FROM (SELECT o.n, o.identity, (o.doc->>'last_value')::bigint AS value, o.doc ? 'is_called' AS is_called, o.owner,
                     (o.doc#>>'{sequence,seqincrement}')::bigint AS increment, o.fate = 'create' AS is_new,
                     CASE WHEN o.fate <> 'create' THEN coalesce((
                         SELECT pg_get_serial_sequence(o.doc->>'owning_table', attname)::regclass::oid FROM pg_attribute
                         WHERE attrelid = to_regclass(o.doc->>'owning_table') AND attname = (o.doc->>'owning_name')::name),
                         CASE WHEN o.fate = 'exists' THEN o.now END) END AS now
              FROM undo_object o WHERE o.type = 'sequence' AND o.fate IN ('create', 'exists', 'left')
              UNION ALL
              SELECT l.n, q->>'identity', (q->>'last_value')::bigint, q ? 'is_called', o.owner,
                     (o.doc#>>'{sequence,seqincrement}')::bigint, o.fate = 'create',
                     coalesce((SELECT oid FROM pg_class WHERE oid = (q->>'oid')::oid), to_regclass(q->>'identity'))
              FROM undo_line l CROSS JOIN jsonb_array_elements(l.doc->'sequences') q
              LEFT JOIN undo_object o ON o.oid = (q->>'oid')::oid AND o.type = 'sequence'
              WHERE l.doc ? 'is_partitioned' OR l.doc ? 'is_empty' OR l.oid IN (SELECT oid FROM undo_load)) recorded
        LEFT JOIN pg_sequence ON seqrelid = now LEFT JOIN pg_class ON pg_class.oid = seqrelid
        WHERE is_new OR seqrelid IS NOT NULL ORDER BY n
    LOOP
        INSERT INTO undo_problem SELECT 'sequence ' || s.name, 'its value could not be recorded' WHERE s.value IS NULL;
        IF s.now IS NOT NULL THEN
            PERFORM pg_temp.undo_add(pg_temp.undo_phase('sequences'), 'sequence ' || s.name,
                format('ALTER SEQUENCE %s INCREMENT BY %s', s.name, s.step));
        END IF;
        -- A new one may have to go below its START, but then only by its first step.
        PERFORM pg_temp.undo_add(
            pg_temp.undo_phase(CASE WHEN s.now IS NULL THEN 'grants' ELSE 'sequences' END) - (s.now IS NULL)::int, 'sequence ' || s.name,
            format('SELECT setval(%L, %s, %L) FROM %s', s.name, s.value, s.is_called::text, s.name) || CASE
                WHEN s.now IS NULL AND NOT EXISTS (SELECT FROM undo_step WHERE object = 'sequence ' || s.name AND action = 'move') THEN ''
                ELSE format(' WHERE last_value %s %s OR last_value = %2$s AND NOT is_called',
                            CASE WHEN s.step > 0 THEN '<' ELSE '>' END, s.value) END,
            s.role, 'move', relation => s.name);
    END LOOP;
END $$;
