BEGIN;
CREATE TABLE x:client_id (id int);
INSERT INTO x:client_id VALUES (1);
DROP TABLE x:client_id;
PREPARE TRANSACTION 'x:client_id';
COMMIT PREPARED 'x:client_id';
