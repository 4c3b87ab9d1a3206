BEGIN;
CREATE VIEW x:client_id AS SELECT 1 AS id;
DROP VIEW x:client_id;
COMMIT;
