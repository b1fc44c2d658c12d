-- A history of :runs runs. The 150 oldest are all that the stack `s-0` has, and the only ones with
-- the rare values, so that looking for them from the newest run on would read everything.
TRUNCATE runs RESTART IDENTITY CASCADE;

INSERT INTO runs (stack_id, basis, trigger, status, commit_id, commit_author, commit_subject,
    to_add, to_change, to_destroy, addresses, created_at, finished_at)
SELECT stacks.id, 'new_inputs',
    CASE WHEN is_old THEN 'manual' WHEN n % 3 = 0 THEN 'commit' ELSE 'drift' END,
    CASE WHEN is_old THEN 'cancelled' WHEN n % 7 = 0 THEN 'failed' ELSE 'applied' END,
    CASE WHEN is_old THEN repeat('a', 40) WHEN n > :runs * 0.5 THEN repeat('b', 40)
        ELSE left(encode(sha256((n / 5)::text::bytea), 'hex'), 40) END,
    'Ada', 'Change it', 0, 1, 0,
    ARRAY[CASE WHEN is_old THEN 'local_file.rare' ELSE 'local_file.each[' || n % 10 || ']' END],
    at, at
FROM generate_series(1, :runs) AS n
    CROSS JOIN LATERAL (SELECT n <= 150,
        timestamptz '2025-01-01 00:00Z' - (:runs - n) * interval '1 minute') AS run (is_old, at)
    JOIN stacks ON name = 's-' || CASE WHEN is_old THEN 0 ELSE 1 + n % 4 END
ORDER BY n;

INSERT INTO drift (stack_id, address, key_id, sealed, detected_at, resolved_at, corrected_by)
SELECT stack_id, addresses[1], '', '', created_at, finished_at, id FROM runs WHERE trigger = 'drift';

-- As autovacuum would have, over the time that such a history takes.
ANALYZE;
