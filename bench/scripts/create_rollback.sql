BEGIN;
CREATE TABLE x:client_id (id int);
INSERT INTO x:client_id VALUES (1);
ROLLBACK;
