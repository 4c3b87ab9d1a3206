CREATE TABLE kept AS SELECT generate_series(1, 1000) AS id;
CALL start_paused();

-- A drop that is rolled back makes no grave.
BEGIN;
DROP TABLE kept;
ROLLBACK;
BEGIN;
SAVEPOINT s;
DROP TABLE kept;
ROLLBACK TO s;
COMMIT;
SELECT * FROM graves;

-- A TRUNCATE that is rolled back makes one, of the new storage.
BEGIN;
TRUNCATE kept;
INSERT INTO kept VALUES (0);
SELECT storage_of('kept') AS new \gset
ROLLBACK;
SELECT * FROM graves, remains(:'new');
SELECT lazy_drop.drain();
SELECT * FROM remains(:'new');
SELECT count(*), sum(id) FROM kept;

-- A savepoint takes only its own storage with it, and does so at once.
BEGIN;
CREATE TABLE outside AS SELECT 1 AS id;
SAVEPOINT s;
CREATE TABLE inside AS SELECT 1 AS id;
SELECT storage_of('inside') AS new \gset
SAVEPOINT released;
TRUNCATE outside;
RELEASE released;
ROLLBACK TO s;
SELECT * FROM graves;
SELECT lazy_drop.drain();
SELECT * FROM remains(:'new');
COMMIT;
SELECT * FROM outside;

-- So does an error, caught or not.
CREATE TABLE failed AS SELECT 1 / (n - 500) FROM generate_series(1, 1000) n;
DO $$
BEGIN
    CREATE TABLE caught AS SELECT 1 AS id;
    RAISE 'no';
EXCEPTION WHEN raise_exception THEN
END
$$;
SELECT * FROM graves;

-- A cursor's resources are released before the transaction ends, which hands nothing over.
BEGIN;
DROP TABLE outside;
DECLARE c CURSOR FOR SELECT * FROM kept;
FETCH c;
CLOSE c;
ROLLBACK;
SELECT lazy_drop.drain();
SELECT * FROM outside;

SELECT fallbacks, errors FROM lazy_drop.stats;
SELECT lazy_drop.resume();
