\echo Use "ALTER EXTENSION lazy_drop UPDATE" to load this file. \quit
