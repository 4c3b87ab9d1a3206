-- From the recorded lines to the objects, their dependencies, and their order.

CREATE FUNCTION pg_temp.undo_list_objects() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO undo_object (n, catalog, oid, type, identity, label, doc, r, holder)
    SELECT DISTINCT ON (l.catalog, l.oid, l.doc->'column')
           l.n, l.catalog, l.oid, l.doc->>'type', l.doc->>'identity',
           concat_ws(' ', l.doc->>'type', l.doc->>'identity'),
           l.doc || jsonb_strip_nulls(jsonb_build_object('columns', shared.doc->'columns')),
           coalesce(l.doc->'row', '{}'),
           coalesce(l.doc->>'relation_oid', l.doc#>>'{row,contypid}')::oid
    FROM undo_line l
    LEFT JOIN undo_line shared ON shared.doc->'column_list' = l.doc->'column_list' AND shared.doc ? 'columns'
    WHERE l.doc ? 'identity' AND NOT l.doc ? 'truncated'
      -- Only a part of it went.
      AND (l.doc ? 'column' OR (pg_identify_object(l.catalog, l.oid, 0)).identity IS DISTINCT FROM l.doc->>'identity')
    ORDER BY l.catalog, l.oid, l.doc->'column', l.n;
    ANALYZE undo_object (n, catalog, oid, type, holder, fate);

    -- ALTER TABLE replaces defaults and indexes, and DETACH PARTITION removes what the parent had lent.
    DELETE FROM undo_object o
    WHERE o.doc->>'command' LIKE 'ALTER %' AND (
        o.doc ? 'is_detached' AND o.doc->'depends' @> '[{"type": "index"}]'
            AND NOT EXISTS (SELECT FROM undo_object t WHERE t.catalog = 'pg_class'::regclass AND t.oid = o.holder)
        OR o.doc ? 'is_internal' AND (
            o.r ?| '{tgisinternal, tgparentid}'
            OR NOT EXISTS (SELECT FROM undo_object t WHERE t.catalog = 'pg_class'::regclass AND t.oid = o.holder)));

    -- An operator family's members are dropped one by one, and belong to no extension. They are no loss of their
    -- own while the family is gone too, or once they are back.
    WITH family (ending) AS MATERIALIZED (SELECT ' of ' || (pg_identify_object(tableoid, oid, 0)).identity FROM pg_opfamily)
    DELETE FROM undo_object o
    WHERE o.catalog IN ('pg_amop'::regclass, 'pg_amproc'::regclass) AND (
        o.identity IN (SELECT (pg_identify_object(tableoid, oid, 0)).identity FROM pg_amop
                       UNION ALL SELECT (pg_identify_object(tableoid, oid, 0)).identity FROM pg_amproc)
        OR EXISTS (SELECT FROM undo_line WHERE catalog = 'pg_opfamily'::regclass)
            AND NOT EXISTS (SELECT FROM family WHERE right(o.identity, length(ending)) = ending));

    -- A column that went before its table becomes part of it again.
    WITH merged AS (
        DELETE FROM undo_object c USING undo_object t
        WHERE c.doc ? 'column' AND NOT c.doc ? 'missed' AND t.catalog = c.catalog AND t.oid = c.oid
          AND NOT t.doc ? 'column' AND t.doc ? 'columns'
        RETURNING t.n, c.doc, pg_temp.undo_column_name(t.doc, (c.doc->>'column')::int) IS NULL AS is_missing)
    UPDATE undo_object t
    SET doc = t.doc || jsonb_build_object(
        'columns', (t.doc->'columns') || jsonb_path_query_array(m.docs, '$[*].columns[*]'),
        'comments', (t.doc->'comments') || jsonb_path_query_array(m.docs, '$[*].comments[*]'),
        'depends', (t.doc->'depends') || jsonb_path_query_array(m.docs, '$[*].depends[*]'),
        'roles', (t.doc->'roles') || (SELECT coalesce(jsonb_object_agg(role.key, role.value), '{}')
                                      FROM jsonb_array_elements(m.docs) d, jsonb_each(d->'roles') role))
        || CASE WHEN m.docs @? '$[*].has_security_label' THEN '{"has_security_label": true}' ELSE '{}' END::jsonb
    FROM (SELECT n, jsonb_agg(doc) AS docs FROM merged WHERE is_missing GROUP BY n) m
    WHERE m.n = t.n;

    -- Core drops a sequence with the column that owns it.
    UPDATE undo_object o
    SET holder = (d->>'oid')::oid,
        doc = o.doc || jsonb_build_object(
            'is_identity', d->>'kind' = 'i', 'owning_column', d->'column',
            'owning_table', format('%I.%I', VARIADIC (parse_ident(d->>'identity'))[1:2]),
            'owning_name', (parse_ident(d->>'identity'))[3])
    FROM undo_object s, jsonb_array_elements(s.doc->'depends') d
    WHERE s.n = o.n AND s.type = 'sequence' AND d ? 'column' AND d->>'kind' IN ('a', 'i');

    UPDATE undo_object
    SET owner = coalesce(r->>'relowner', r->>'typowner', r->>'proowner', r->>'nspowner', r->>'stxowner')::oid;
    UPDATE undo_object o
    SET owner = coalesce(
        (SELECT h.owner FROM undo_object h WHERE h.oid = o.holder AND h.owner IS NOT NULL AND h.catalog = CASE
            WHEN o.r ? 'contypid' THEN 'pg_type' ELSE 'pg_class' END::regclass),
        CASE WHEN o.r ? 'contypid' THEN (SELECT typowner FROM pg_type WHERE oid = o.holder)
             ELSE (SELECT relowner FROM pg_class WHERE oid = o.holder) END)
    WHERE o.owner IS NULL;

    -- What depends on an internal part, such as a key's index or an array type, depends on its whole.
    INSERT INTO undo_dependency
    SELECT DISTINCT o.n, d.catalog, d.oid, coalesce(d."column", 0), d.kind, d.type, d.identity, t.n
    FROM undo_object o
    CROSS JOIN jsonb_to_recordset(o.doc->'depends') d (catalog oid, oid oid, "column" int, kind text, type text, identity text)
    LEFT JOIN (SELECT n, catalog::oid, oid, coalesce((doc->>'column')::int, 0) AS only_column FROM undo_object
               UNION ALL
               SELECT w.n, l.catalog, l.oid, 0 FROM undo_line l JOIN undo_object w
                   ON w.catalog = (l.doc#>>'{part_of,0}')::oid AND w.oid = (l.doc#>>'{part_of,1}')::oid
                   AND NOT w.doc ? 'column') t
        ON t.catalog = d.catalog AND t.oid = d.oid AND t.only_column IN (0, d."column");
    DELETE FROM undo_dependency WHERE target = n;
    CREATE INDEX ON undo_dependency (n);

    -- A generation expression is part of CREATE TABLE, which so needs what the expression does.
    UPDATE undo_object o SET is_implied = true
    FROM undo_object t, pg_temp.undo_columns(t.doc) c
    WHERE o.catalog = 'pg_attrdef'::regclass AND t.catalog = 'pg_class'::regclass AND t.oid = o.holder
      AND NOT t.doc ? 'column' AND c.attnum = (o.r->>'adnum')::int AND c.c ? 'attgenerated';
    INSERT INTO undo_dependency
    SELECT t.n, d.catalog, d.oid, d.attnum, 'n', d.type, d.identity, d.target
    FROM undo_object o JOIN undo_dependency d USING (n)
    JOIN undo_object t ON t.catalog = 'pg_class'::regclass AND t.oid = o.holder AND NOT t.doc ? 'column'
    WHERE o.is_implied AND d.target IS DISTINCT FROM t.n;
    ANALYZE undo_dependency;
END $$;

-- By plain inheritance, and not as a partition.
CREATE FUNCTION pg_temp.undo_is_child(o pg_temp.undo_object) RETURNS bool LANGUAGE sql IMMUTABLE AS $$
    SELECT o.type = 'table' AND o.doc ? 'parents' AND NOT o.r ? 'relispartition'
$$;

-- Marks what core will copy from a partition's parent. A check and an index of a dropped partition are
-- made beforehand instead, so that they have their old names.
CREATE FUNCTION pg_temp.undo_mark_implied() RETURNS void LANGUAGE sql AS $$
    -- A check that is parsed anew may not equal that of a parent which lives on, as ATTACH PARTITION
    -- demands. Then only LIKE gives the partition the very same.
    UPDATE undo_object o SET doc = doc || '{"is_like_parent": true}'
    WHERE o.fate = 'create' AND o.r->>'relkind' = 'r' AND o.doc ? 'bound'
      AND (SELECT bool_and(convalidated) AND bool_or(pg_get_constraintdef(oid) ~ 'ARRAY\[| AND | OR ') FROM pg_constraint
           WHERE conrelid = (o.doc#>>'{inherits,inhparent}')::oid AND contype = 'c')
      AND ARRAY(SELECT name FROM pg_temp.undo_columns(o.doc) ORDER BY attnum) = ARRAY(
          SELECT attname::text COLLATE "default" FROM pg_attribute
          WHERE attrelid = (o.doc#>>'{inherits,inhparent}')::oid AND attnum > 0 AND NOT attisdropped ORDER BY attnum);

    UPDATE undo_object o SET is_implied = true
    WHERE o.r ? 'tgparentid'
       OR o.r->>'contype' = 'f' AND o.r ? 'conparentid' AND EXISTS (
           SELECT FROM undo_dependency d WHERE d.n = o.n AND d.kind = 'P'
           AND starts_with(d.identity, quote_ident(o.r->>'conname') || ' on '))
       OR o.r->>'contype' IN ('c', 'n') AND NOT o.r ? 'conislocal' AND NOT EXISTS (
           SELECT FROM undo_object t WHERE t.catalog = 'pg_class'::regclass AND t.oid = o.holder AND t.fate = 'create'
           AND NOT t.doc ? 'is_like_parent' AND NOT pg_temp.undo_is_child(t))
$$;

CREATE FUNCTION pg_temp.undo_order_objects() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    UPDATE undo_object SET position = pg_temp.undo_phase(CASE
        WHEN doc->>'is_identity' = 'true' THEN 'parts'
        WHEN r->>'relkind' IN ('r', 'p', 'v', 'm', 'S') THEN 'shells'
        WHEN catalog IN ('pg_namespace'::regclass, 'pg_type'::regclass, 'pg_proc'::regclass) THEN 'shells'
        WHEN r ? 'contypid' AND r ? 'convalidated' THEN 'shells'
        WHEN r->>'contype' = 'n' AND r ? 'convalidated' THEN 'not null'
        WHEN r->>'contype' = 'f' THEN 'foreign keys'
        WHEN catalog IN ('pg_class'::regclass, 'pg_constraint'::regclass, 'pg_attrdef'::regclass) THEN 'parts'
        ELSE 'behaviour' END)
        -- A parent's check that is NOT VALID can merge with a child's valid one, but not the reverse.
        + CASE WHEN r->>'contype' = 'c' AND NOT r ? 'convalidated' THEN 20 ELSE 0 END;

    FOR round IN 1..900 LOOP
        UPDATE undo_object o SET position = later.position
        FROM (SELECT d.n, max(t.position) + 1 AS position
              FROM (SELECT d.n, d.target FROM undo_dependency d JOIN undo_object s USING (n)
                    -- A partition, its index and an owned sequence are made first, and tied later.
                    WHERE d.kind NOT IN ('P', 'S')
                      AND NOT (d.kind = 'a' AND s.r->>'relkind' IN ('r', 'p', 'S') IS TRUE)
                    UNION ALL
                    -- A domain takes no constraint once a column holds arrays of it.
                    SELECT d.n, c.n FROM undo_dependency d JOIN undo_object s USING (n)
                    JOIN undo_object domain ON domain.n = d.target
                    JOIN undo_object c ON c.holder = domain.oid AND c.r ? 'contypid' AND c.r ? 'convalidated'
                    WHERE s.r ? 'relkind'
                    UNION ALL
                    -- A parent's foreign key adopts those of its partitions.
                    SELECT d.target, d.n FROM undo_dependency d JOIN undo_object s USING (n)
                    WHERE d.kind = 'P' AND s.r ? 'contype'
                    UNION ALL
                    SELECT d.target, d.n FROM undo_dependency d JOIN undo_object s USING (n)
                    WHERE d.kind = 'P' AND s.r ? 'relkind') d
              JOIN undo_object t ON t.n = d.target AND t.fate = 'create'
              GROUP BY d.n) later
        WHERE o.n = later.n AND o.position < later.position AND o.fate = 'create';
        EXIT WHEN NOT FOUND;
        IF round = 900 OR round > (SELECT count(*) FROM undo_object) THEN
            INSERT INTO undo_problem
            SELECT label, 'it is part of a cycle of dependencies, or depends on one' FROM undo_object
            WHERE position % 1000 >= round AND fate = 'create';
            EXIT;
        END IF;
    END LOOP;

    INSERT INTO undo_problem
    SELECT label, 'its columns depend on something that can only be made after the rows are back'
    FROM undo_object WHERE fate = 'create' AND r->>'relkind' IN ('r', 'p') AND position >= pg_temp.undo_phase('not null');
END $$;
