-- One JSON object: the definition of everything in this database that a migration can make, by a name for people.
-- It leaves out what depends on the order or the day of the migrations: the positions of columns, the names of
-- constraints and indexes, and partitions. What an extension brings is the extension's affair.
WITH brought AS (SELECT objid FROM pg_depend WHERE deptype = 'e'),
schemas AS (
    SELECT oid, nspname FROM pg_namespace
    WHERE nspname !~ '^pg_' AND nspname <> 'information_schema' AND oid NOT IN (TABLE brought)
),
relations AS (
    SELECT c.*, c.oid AS id, nullif(s.nspname || '.', 'public.') AS place FROM pg_class c JOIN schemas s ON s.oid = relnamespace
    WHERE relkind IN ('r', 'p', 'f', 'v', 'm', 'S', 'c') AND NOT relispartition AND c.oid NOT IN (TABLE brought)
),
named AS (SELECT *, concat(place, relname) AS name FROM relations),
types AS (
    SELECT t.*, t.oid AS id, format_type(t.oid, NULL) AS name FROM pg_type t JOIN schemas s ON s.oid = typnamespace
    WHERE typtype IN ('e', 'd', 'r') AND t.oid NOT IN (TABLE brought)
),
objects (name, definition) AS (
    SELECT 'database ' || datname, '' FROM pg_database WHERE datname NOT IN ('postgres', current_database()) AND NOT datistemplate
    UNION ALL SELECT 'role ' || rolname, '' FROM pg_roles WHERE rolname !~ '^(pg|orch)_'
    UNION ALL SELECT 'schema ' || nspname, '' FROM schemas
    UNION ALL SELECT 'extension ' || extname, '' FROM pg_extension
    UNION ALL SELECT 'publication ' || pubname, '' FROM pg_publication
    UNION ALL SELECT CASE relkind WHEN 'v' THEN 'view ' WHEN 'm' THEN 'materialized view ' WHEN 'c' THEN 'type ' ELSE 'table ' END || name,
        concat_ws(' ', CASE WHEN relkind IN ('v', 'm') THEN 'query ' || left(md5(pg_get_viewdef(id)), 8) END,
            CASE WHEN relkind = 'p' THEN pg_get_partkeydef(id) END, CASE WHEN relrowsecurity THEN 'with row security' END)
        FROM named WHERE relkind <> 'S'
    UNION ALL SELECT 'sequence ' || name, '' FROM named
        WHERE relkind = 'S' AND id NOT IN (SELECT objid FROM pg_depend WHERE deptype IN ('a', 'i'))
    UNION ALL SELECT 'column ' || name || '.' || attname,
        concat_ws(' ', format_type(atttypid, atttypmod),
            (SELECT 'collate ' || collname FROM pg_collation WHERE oid = attcollation AND collname <> 'default'),
            CASE WHEN attnotnull THEN 'not null' END, CASE WHEN attidentity <> '' THEN 'identity' END,
            'default ' || regexp_replace(pg_get_expr(adbin, adrelid), '^nextval\(.*', 'nextval'))
        FROM named JOIN pg_attribute ON attrelid = id LEFT JOIN pg_attrdef ON (adrelid, adnum) = (attrelid, attnum)
        WHERE attnum > 0 AND NOT attisdropped AND relkind NOT IN ('S', 'v', 'm')
    UNION ALL SELECT 'constraint on ' || name || ' ' || pg_get_constraintdef(c.oid), ''
        FROM named JOIN pg_constraint c ON conrelid = id
        WHERE contype IN ('c', 'f', 'p', 'u', 'x') AND confrelid NOT IN (SELECT oid FROM pg_class WHERE relispartition)
    UNION ALL SELECT CASE WHEN indisunique THEN 'unique ' ELSE '' END || 'index on ' || name
            || substring(pg_get_indexdef(indexrelid) FROM ' USING( .*)'), CASE WHEN indisvalid THEN '' ELSE 'invalid' END
        FROM named JOIN pg_index ON indrelid = id WHERE NOT indisprimary
    UNION ALL SELECT 'trigger ' || name || '.' || tgname, concat(pg_get_triggerdef(t.oid), CASE tgenabled WHEN 'D' THEN ' (disabled)' END)
        FROM named JOIN pg_trigger t ON tgrelid = id WHERE NOT tgisinternal
    UNION ALL SELECT 'policy ' || name || '.' || polname,
        concat_ws(' ', polcmd, polpermissive, polroles::regrole[], pg_get_expr(polqual, id), pg_get_expr(polwithcheck, id))
        FROM named JOIN pg_policy ON polrelid = id
    UNION ALL SELECT 'grant of ' || privilege_type || ' on ' || name || ' to ' || grantee::regrole, ''
        FROM named, aclexplode(relacl) WHERE grantee <> relowner
    UNION ALL SELECT 'function ' || p.oid::regprocedure, 'body ' || left(md5(replace(pg_get_functiondef(p.oid), E'\r', '')), 8)
        FROM pg_proc p JOIN schemas s ON s.oid = pronamespace WHERE p.oid >= 16384 AND prokind <> 'a' AND p.oid NOT IN (TABLE brought)
    UNION ALL SELECT 'type ' || name, CASE typtype WHEN 'd' THEN format_type(typbasetype, typtypmod) ELSE '' END FROM types
    UNION ALL SELECT 'constraint on ' || name || ' ' || pg_get_constraintdef(c.oid), '' FROM types JOIN pg_constraint c ON contypid = id
    UNION ALL SELECT 'value ' || enumlabel || ' of ' || name, '' FROM types JOIN pg_enum ON enumtypid = id
)
SELECT json_object_agg(name, definition)::text FROM objects WHERE name IS NOT NULL
