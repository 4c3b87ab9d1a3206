BEGIN;
INSERT INTO t:client_id VALUES (1);
TRUNCATE t:client_id;
COMMIT;
