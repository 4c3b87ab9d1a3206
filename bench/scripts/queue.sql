INSERT INTO queue SELECT :client_id, 'x' FROM generate_series(1, 3);
DELETE FROM queue WHERE client = :client_id;
