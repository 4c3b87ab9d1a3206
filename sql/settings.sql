SELECT name, boot_val, unit, context FROM pg_settings WHERE name LIKE 'lazy_drop.%' ORDER BY name;

\set VERBOSITY sqlstate
ALTER SYSTEM SET lazy_drop.batch_size = 0;
ALTER SYSTEM SET lazy_drop.batch_pause = '5MB';
ALTER SYSTEM SET lazy_drop.shrink_step = '1kB';
ALTER SYSTEM SET lazy_drop.shrink_rate = -1;
ALTER SYSTEM SET lazy_drop.max_graves = 0;
\set VERBOSITY default
SET lazy_drop.enabled = off;
SET lazy_drop.defer_drops = maybe;
SET lazy_drop.defer_drop = off;
