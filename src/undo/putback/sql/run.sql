-- Planning an undo, showing the plan, and carrying it out.

CREATE FUNCTION pg_temp.undo_make_plan(xid xid8, sets_aside bool, skip text[], takes_locks bool) RETURNS void
LANGUAGE plpgsql AS $$
DECLARE
    unknown text;
BEGIN
    PERFORM pg_temp.undo_list_objects();
    INSERT INTO undo_problem
    SELECT 'unrecorded objects', 'the transaction dropped or truncated more, while keep_for was off or beyond what can be recorded'
    FROM undo_line WHERE doc ? 'unrecorded';
    PERFORM pg_temp.undo_decide(skip);
    PERFORM pg_temp.undo_list_loads(skip);
    PERFORM pg_temp.undo_spread_refusals();
    PERFORM pg_temp.undo_order_objects();
    DELETE FROM undo_load WHERE is_new AND oid NOT IN (SELECT oid FROM undo_object WHERE fate = 'create');

    IF takes_locks AND EXISTS (SELECT FROM undo_load WHERE NOT is_new) THEN
        EXECUTE (SELECT 'LOCK TABLE ' || string_agg('ONLY ' || name, ', ' ORDER BY oid) FROM undo_load WHERE NOT is_new);
        INSERT INTO undo_problem
        SELECT label, 'it was changed while the undo waited for its lock' FROM undo_load l
        WHERE NOT is_new AND NOT EXISTS (SELECT FROM pg_class WHERE oid = l.now AND oid = to_regclass(l.name) AND relowner = l.owner);
    END IF;
    PERFORM pg_temp.undo_check_loads(sets_aside);
    PERFORM pg_temp.undo_refuse_referring_rows();
    PERFORM pg_temp.undo_plan_object(o) FROM (SELECT o FROM undo_object o WHERE fate = 'create' ORDER BY position, oid) ordered;
    PERFORM pg_temp.undo_plan_loads(xid, sets_aside);
    PERFORM pg_temp.undo_plan_sequences();
    INSERT INTO undo_problem
    SELECT object, why FROM undo_step step, pg_temp.undo_why_not_built(step, pg_temp.undo_usual_schemas(step.role)) why
    WHERE action = 'build' AND why IS NOT NULL;

    SELECT string_agg(quote_nullable(name), ', ') INTO unknown FROM (
        SELECT unnest(skip)
        EXCEPT SELECT unnest(ARRAY[doc->>'identity', concat_ws(' ', doc->>'type', doc->>'identity')]) FROM undo_line
        EXCEPT SELECT object FROM undo_problem) names (name);
    IF unknown IS NOT NULL THEN
        RAISE invalid_parameter_value USING MESSAGE = format('skip names %s, which transaction %s did not drop or truncate', unknown, xid),
            HINT = 'Write each as lazy_drop.undo_plan() shows it in column "object".';
    END IF;
    DELETE FROM undo_problem WHERE object = ANY (skip) AND (object = 'unrecorded objects' OR object LIKE 'kept table %');
END $$;

CREATE FUNCTION pg_temp.undo_show(xid xid8, sets_aside bool, skip text[], why_not_again text)
RETURNS TABLE (shown_object text, shown_statement text, shown_problem text) LANGUAGE plpgsql AS $$
BEGIN
    IF why_not_again IS NOT NULL THEN
        RETURN QUERY SELECT 'transaction ' || xid, NULL, why_not_again;
        RETURN;
    END IF;
    PERFORM pg_temp.undo_make_plan(xid, sets_aside, skip, false);
    RETURN QUERY SELECT DISTINCT object, NULL::text, problem FROM undo_problem ORDER BY 1, 3;
    RETURN QUERY SELECT label, '-- not brought back: ' || note, NULL FROM undo_object WHERE fate = 'left' ORDER BY n;
    RETURN QUERY SELECT label, '-- ' || note, NULL FROM pg_temp.undo_indexes_made_valid() ORDER BY 1;
    RETURN QUERY SELECT object, concat('/* as ' || pg_temp.undo_role(role) || ' */ ', statement), NULL FROM undo_step ORDER BY position, n;
END $$;

CREATE FUNCTION pg_temp.undo_refuse_problems(xid xid8) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    problems text := (SELECT string_agg(DISTINCT object || ': ' || problem, E'\n') FROM undo_problem);
BEGIN
    IF problems IS NOT NULL THEN
        RAISE object_not_in_prerequisite_state USING MESSAGE = format('cannot undo transaction %s', xid), DETAIL = problems,
            HINT = 'Nothing has been changed. Remove each cause, or name the objects to leave out in skip.';
    END IF;
END $$;

-- A check that fails becomes a problem, and the next step runs. Any other failure ends the undo.
CREATE FUNCTION pg_temp.undo_take_steps(xid xid8) RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    step undo_step;
    count bigint;
    detail text;
    usual oid[];
    counts jsonb[] := '{}';
BEGIN
    FOREACH step IN ARRAY ARRAY(SELECT one FROM undo_step one ORDER BY position, n) LOOP
        IF step.action LIKE 'check %' THEN
            EXECUTE step.statement INTO detail;
            INSERT INTO undo_problem
            SELECT step.object, CASE step.action WHEN 'check key' THEN 'the rows would violate it: '
                                WHEN 'check operators' THEN 'this check would come back with other operators: '
                                ELSE 'a row refers to one that would be set aside: ' END || detail WHERE detail IS NOT NULL;
            CONTINUE;
        ELSIF step.action = 'load' THEN
            INSERT INTO undo_problem
            SELECT label, problem FROM undo_load l,
                pg_temp.undo_column_problems(ROW(label, name, oid, kept, to_regclass(name), is_new, owner, false)::undo_load) problem
            WHERE l.kept = step.kept AND is_new;
            EXIT WHEN FOUND;
        END IF;
        IF step.relation IS NOT NULL THEN
            PERFORM pg_temp.undo_require_owner(step.relation, step.role);
        END IF;
        -- An earlier step may have brought one of these schemas back.
        IF step.action = 'build' THEN
            usual := pg_temp.undo_usual_schemas(step.role);
            INSERT INTO undo_problem SELECT step.object, why FROM pg_temp.undo_why_not_built(step, usual) why WHERE why IS NOT NULL;
            EXIT WHEN FOUND;
            step.schemas := usual || step.schemas;
        END IF;
        IF step.schemas <> '{}' THEN
            step.statement := pg_temp.undo_with_path(step.statement, step.role, step.schemas);
        END IF;
        count := pg_temp.undo_execute(step.role, step.statement, step.action, step.kept);
        IF step.action IN ('load', 'set aside', 'move') THEN
            counts := counts || jsonb_build_object('n', step.n, 'rows', count);
        END IF;
    END LOOP;
    UPDATE undo_step SET rows = (c->>'rows')::bigint FROM unnest(counts) c WHERE n = (c->>'n')::int;
EXCEPTION WHEN OTHERS THEN
    GET STACKED DIAGNOSTICS detail = PG_EXCEPTION_DETAIL;
    RAISE USING ERRCODE = SQLSTATE, MESSAGE = format('cannot undo transaction %s', xid),
        DETAIL = concat(step.object, ': ', SQLERRM, E'\n' || nullif(detail, ''), E'\nThe statement was: ', step.statement),
        HINT = 'Nothing has been changed. Remove the cause, or name the object in skip.';
END $$;

-- Reads each new object as it was read at its drop, and compares.
CREATE FUNCTION pg_temp.undo_verify() RETURNS void LANGUAGE plpgsql AS $$
DECLARE
    o undo_object;
    found_now jsonb;
    differences text;
BEGIN
    UPDATE undo_object x SET now = pg_temp.undo_find(x) WHERE fate = 'create';
    FOR o IN SELECT * FROM undo_object WHERE fate = 'create' LOOP
        found_now := pg_temp.undo_definition(o.catalog, o.now)::jsonb;
        differences := CASE WHEN o.now IS NULL THEN 'name'
                            -- It is read on the usual path, on which a regclass or its like may name something else.
                            WHEN o.doc->'bound' <> found_now->'bound' THEN 'partition bound'
                            ELSE pg_temp.undo_differences(o.doc, found_now) END;
        IF differences IS NOT NULL THEN
            INSERT INTO undo_problem VALUES (o.label, 'it would not come back as it was, but differ in: ' || differences);
        ELSIF pg_temp.undo_texts(o.doc) <> pg_temp.undo_texts(found_now) THEN
            UPDATE undo_object SET note = 'PostgreSQL now prints it as: ' || pg_temp.undo_texts(found_now) WHERE n = o.n;
        END IF;
    END LOOP;

    -- ATTACH PARTITION adds what the parent has gained since. In a schema, anything else is the work of
    -- an owner's code, with the privilege that was lent to it.
    WITH added AS (
        SELECT DISTINCT d.classid, d.objid, t.type = 'schema' AS is_in_schema, concat_ws(' ', i.type, i.identity) AS label
        FROM undo_object t JOIN pg_depend d ON d.refclassid = t.catalog AND d.refobjid = t.now,
             pg_identify_object(d.classid, d.objid, 0) i
        WHERE t.fate = 'create' AND (t.type = 'schema' OR t.type = 'table' AND d.deptype IN ('a', 'S'))
          AND NOT EXISTS (SELECT FROM undo_object own WHERE own.catalog = d.classid AND own.now = d.objid)
          AND NOT EXISTS (SELECT FROM pg_depend p WHERE p.classid = d.classid AND p.objid = d.objid AND p.deptype = 'i')),
    refused AS (INSERT INTO undo_problem SELECT label, 'a function made it during the undo' FROM added WHERE is_in_schema)
    INSERT INTO undo_object (n, label, fate, note)
    SELECT -row_number() OVER (), label, 'added', 'it comes from the parent table, or from an event trigger' FROM added WHERE NOT is_in_schema;
END $$;

-- No hook tells of these.
CREATE FUNCTION pg_temp.undo_warn() RETURNS void LANGUAGE plpgsql AS $$
BEGIN
    IF EXISTS (SELECT FROM undo_object WHERE doc->>'command' = 'DROP OWNED') THEN
        RAISE WARNING 'the privileges that DROP OWNED revoked have not come back';
    END IF;
    IF EXISTS (SELECT FROM undo_step WHERE action = 'set aside')
        AND (EXISTS (SELECT FROM pg_publication WHERE puballtables) OR EXISTS (SELECT FROM pg_publication_namespace)) THEN
        RAISE WARNING 'the tables with the rows that were set aside may be published'
            USING HINT = 'A subscriber to all tables, or to a schema''s, stops until it has them too.';
    END IF;
    IF EXISTS (SELECT FROM undo_load WHERE is_new) THEN
        IF EXISTS (SELECT FROM pg_subscription JOIN pg_database d ON d.oid = subdbid WHERE datname = current_database()) THEN
            RAISE WARNING 'the tables that have come back are in no subscription'
                USING HINT = 'ALTER SUBSCRIPTION ... REFRESH PUBLICATION adds them again.';
        END IF;
        IF EXISTS (SELECT FROM pg_publication WHERE puballtables) OR EXISTS (SELECT FROM pg_publication_namespace) THEN
            RAISE WARNING 'subscribers to all tables, or to a schema''s, may get the rows of the dropped tables a second time';
        END IF;
    END IF;
END $$;

CREATE FUNCTION pg_temp.undo_run(xid xid8, sets_aside bool, skip text[])
RETURNS TABLE (shown_object text, outcome text, shown_rows bigint, shown_note text) LANGUAGE plpgsql AS $$
BEGIN
    PERFORM pg_temp.undo_make_plan(xid, sets_aside, skip, true);
    PERFORM pg_temp.undo_refuse_problems(xid);
    PERFORM pg_temp.undo_require_room(ARRAY(SELECT kept FROM undo_load));
    PERFORM pg_temp.undo_take_steps(xid);
    PERFORM pg_temp.undo_refuse_problems(xid);
    PERFORM pg_temp.undo_verify();
    PERFORM pg_temp.undo_refuse_problems(xid);
    PERFORM pg_temp.undo_warn();

    RETURN QUERY
    SELECT coalesce(o.label, s.object),
           CASE WHEN o.fate = 'create' THEN 'created'
                WHEN s.action = 'load' THEN 'refilled'
                WHEN s.action = 'set aside' THEN 'set aside'
                WHEN s.action = 'move' THEN CASE WHEN s.rows > 0 THEN 'moved on' ELSE 'left' END
                ELSE o.fate END,
           CASE WHEN s.action <> 'move' THEN s.rows END,
           nullif(concat_ws('; ', o.note, CASE WHEN s.action = 'load' AND NOT sets_aside THEN
               (SELECT 'it already had rows' FROM undo_load l WHERE l.label = s.object AND has_rows LIMIT 1) END), '')
    FROM undo_object o
    FULL JOIN (SELECT object, action, sum(rows)::bigint AS rows, min(n) AS n FROM undo_step WHERE rows IS NOT NULL GROUP BY 1, 2) s
        ON s.object = o.label
    UNION ALL
    SELECT label, 'left', NULL, note FROM pg_temp.undo_indexes_made_valid()
    UNION ALL
    SELECT DISTINCT label, 'skipped', NULL::bigint, NULL FROM undo_line, concat_ws(' ', doc->>'type', doc->>'identity') label
    WHERE doc ? 'truncated' AND (label = ANY (skip) OR doc->>'identity' = ANY (skip))
    ORDER BY 3 DESC NULLS LAST, 1;
END $$;
