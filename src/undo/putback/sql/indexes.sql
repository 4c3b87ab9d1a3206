-- Planning an index, whose entries may depend on the search_path that it is built with.

-- A function that is not in C may look names up as it runs, on its caller's path unless it sets one.
-- The defaults of any function's arguments are evaluated on the caller's path, and may call such a one.
CREATE FUNCTION pg_temp.undo_is_interpreted(function oid) RETURNS bool LANGUAGE sql STABLE AS $$
    SELECT pronargdefaults > 0 AND EXISTS (SELECT FROM pg_depend WHERE classid = p.tableoid AND objid = p.oid
                                           AND refclassid IN ('pg_proc'::regclass, 'pg_operator'::regclass))
        OR lanname NOT IN ('c', 'internal') AND NOT EXISTS (SELECT FROM unnest(proconfig) s WHERE starts_with(s, 'search_path='))
    FROM pg_proc p JOIN pg_language l ON l.oid = prolang WHERE p.oid = function
$$;

-- Whether an index may compare or hash by a class that it does not name. Arrays, rows and ranges do so for their
-- parts, as do GREATEST and its like, and core records no dependency for it.
CREATE FUNCTION pg_temp.undo_may_use_other_classes(o pg_temp.undo_object) RETURNS bool LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN pg_temp.undo_has_expression(o) OR EXISTS (
        SELECT FROM unnest((o.doc#>>'{index,indclass}')::oidvector) class
        WHERE NOT EXISTS (SELECT FROM pg_opclass c JOIN pg_type t ON t.oid = opcintype
                          WHERE c.oid = class AND (typtype <> 'p' OR typname = 'anyenum')));
END $$;

-- The operator families that an index may use through a class, or to compare rows. Those that it depends on are found
-- by name, since their extension may have been made again. Core's own classes, with OIDs below 16384, do not count.
CREATE FUNCTION pg_temp.undo_added_families(o pg_temp.undo_object) RETURNS SETOF oid LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN QUERY SELECT opcfamily FROM undo_dependency d, pg_opclass c
    WHERE d.n = o.n AND d.type = 'operator class'
      AND c.oid >= 16384 AND (pg_identify_object(c.tableoid, c.oid, 0)).identity = d.identity;
    RETURN QUERY SELECT f.oid FROM undo_dependency d, pg_opfamily f
    WHERE d.n = o.n AND d.type = 'operator family' AND (pg_identify_object(f.tableoid, f.oid, 0)).identity = d.identity;
    IF pg_temp.undo_may_use_other_classes(o) THEN
        RETURN QUERY SELECT opcfamily FROM pg_opclass c JOIN pg_am m ON m.oid = opcmethod
        WHERE c.oid >= 16384 AND amname IN ('btree', 'hash') AND (opcdefault OR c.oid IN (SELECT rngsubopc FROM pg_range));
    END IF;
END $$;

-- The type of an index's key, or a domain's base type. The key is a column, live or dropped, or else an expression.
CREATE FUNCTION pg_temp.undo_key_type(o pg_temp.undo_object, place int) RETURNS oid LANGUAGE plpgsql STABLE AS $$
DECLARE
    number int := ((o.doc#>>'{index,indkey}')::int2vector)[place - 1];
    key_type oid := coalesce(
        (SELECT (c->>'atttypid')::oid FROM pg_temp.undo_columns(o.doc) WHERE number = 0 AND attnum = place),
        (SELECT (c->>'atttypid')::oid FROM undo_object t, pg_temp.undo_columns(t.doc)
         WHERE t.catalog = 'pg_class'::regclass AND t.oid = o.holder AND attnum = number LIMIT 1),
        (SELECT atttypid FROM pg_attribute WHERE attrelid = o.holder AND attnum = number AND NOT attisdropped));
BEGIN
    RETURN coalesce(
        (SELECT typbasetype FROM pg_type WHERE oid = key_type AND typtype = 'd'),
        (SELECT (r->>'typbasetype')::oid FROM undo_object WHERE oid = key_type AND r->>'typtype' = 'd'),
        key_type);
END $$;

-- GiST calls a range type's subtype_diff to choose pages. A key that is not known to have a built-in type is taken
-- to have any added one. Core gives an expression of any multirange the type anyrange.
CREATE FUNCTION pg_temp.undo_has_interpreted_diff(o pg_temp.undo_object) RETURNS bool LANGUAGE plpgsql STABLE AS $$
BEGIN
    IF NOT EXISTS (SELECT FROM pg_range WHERE rngsubdiff::oid >= 16384 AND pg_temp.undo_is_interpreted(rngsubdiff)) THEN
        RETURN false;
    END IF;
    RETURN EXISTS (
        SELECT FROM unnest((o.doc#>>'{index,indclass}')::oidvector) WITH ORDINALITY keys (class, place)
        JOIN pg_opclass c ON c.oid = class JOIN pg_am m ON m.oid = opcmethod,
        pg_temp.undo_key_type(o, place::int) key_type
        WHERE amname = 'gist' AND opcintype IN ('anyrange'::regtype, 'anymultirange'::regtype)
          AND (key_type < 16384 AND key_type <> 'anyrange'::regtype) IS NOT TRUE);
END $$;

-- Whether an index may reach an interpreted function in one of those ways. A family's operators count where a build
-- may call them: for BRIN, for an exclusion constraint or a temporal key, and for an expression, which may test arrays
-- or rows for equality.
CREATE FUNCTION pg_temp.undo_has_interpreted_support(o pg_temp.undo_object) RETURNS bool LANGUAGE sql STABLE AS $$
    SELECT EXISTS (
        SELECT FROM pg_temp.undo_added_families(o) family,
        LATERAL (SELECT amproc FROM pg_amproc WHERE amprocfamily = family
                 UNION ALL
                 SELECT oprcode FROM pg_amop JOIN pg_operator p ON p.oid = amopopr
                 WHERE amopfamily = family
                   AND (o.doc->'index' ? 'indisexclusion' OR amopmethod = (SELECT oid FROM pg_am WHERE amname = 'brin')
                        OR pg_temp.undo_has_expression(o))) members (function)
        WHERE pg_temp.undo_is_interpreted(function))
    OR pg_temp.undo_has_interpreted_diff(o)
$$;

-- Whether an index's expressions call an interpreted function. One that was dropped with it is taken for one.
CREATE FUNCTION pg_temp.undo_has_interpreted_call(o pg_temp.undo_object) RETURNS bool LANGUAGE sql STABLE AS $$
    SELECT EXISTS (
        SELECT FROM undo_dependency d LEFT JOIN pg_operator p ON p.oid = d.oid AND d.type = 'operator'
        WHERE d.n = o.n AND d.type IN ('function', 'operator') AND pg_temp.undo_is_interpreted(coalesce(oprcode::oid, d.oid)) IS NOT FALSE)
$$;

-- Whether an index's expressions name a function, an operator or a domain, with its checks, that is not built in.
CREATE FUNCTION pg_temp.undo_names_code(o pg_temp.undo_object) RETURNS bool LANGUAGE sql STABLE AS $$
    SELECT EXISTS (
        SELECT FROM undo_dependency d
        WHERE d.n = o.n AND (d.type IN ('function', 'operator') OR d.type = 'type' AND (
            EXISTS (SELECT FROM pg_type WHERE oid = d.oid AND typtype = 'd')
            OR EXISTS (SELECT FROM undo_object WHERE n = d.target AND r->>'typtype' = 'd'))))
$$;

-- For an index, or a constraint that has one. If it runs code that is not built in, its step is a 'build',
-- which gets the search_path and the settings that sessions have.
CREATE FUNCTION pg_temp.undo_plan_index(o pg_temp.undo_object, maker oid) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    has_interpreted_support bool := pg_temp.undo_has_interpreted_support(o);
    creation text := pg_temp.undo_create_statement(o);
    schemas oid[] := '{}';
BEGIN
    IF has_interpreted_support THEN
        maker := o.owner;
    ELSIF NOT pg_temp.undo_names_code(o) THEN
        PERFORM pg_temp.undo_add(o.position, o.label, creation, maker);
        RETURN;
    END IF;
    -- Of a comparison of rows, core prints only the first column's operator.
    IF pg_temp.undo_has_unnamed_equals(creation) OR creation ~ '\mROW\(' THEN
        schemas := pg_temp.undo_operator_schemas(o);
    END IF;
    -- The first test only spares the look-ups.
    IF schemas <> '{}' AND (has_interpreted_support OR pg_temp.undo_has_interpreted_call(o)) THEN
        INSERT INTO undo_problem
        SELECT o.label, format('it needs schema %s on search_path, which could change what its function finds', schema::regnamespace)
        FROM unnest(schemas) schema
        WHERE schema <> 'pg_catalog'::regnamespace AND schema <> ALL (pg_temp.undo_usual_schemas(maker));
    END IF;
    PERFORM pg_temp.undo_add(o.position, o.label, creation, maker, 'build', schemas => schemas);
END $$;
