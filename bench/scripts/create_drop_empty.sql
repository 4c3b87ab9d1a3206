CREATE TABLE x:client_id (id int);
DROP TABLE x:client_id;
