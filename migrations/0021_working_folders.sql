-- A stack's folder under `stacks/`, and the top of its checkout in that. Both are chosen at its first
-- check and outlast a rename, since its state may hold the path.
ALTER TABLE stacks ADD COLUMN folder text UNIQUE, ADD COLUMN checkout text;

-- A stack that was renamed and not checked since still has the folder of its old name.
UPDATE stacks SET checkout = 'files', folder = CASE
    WHEN renamed_from IS NULL OR EXISTS (
        SELECT FROM stacks other
        WHERE other.id <> stacks.id AND stacks.renamed_from IN (other.name, other.renamed_from))
    THEN name ELSE renamed_from END
WHERE has_state OR serial > 0;

-- The caller has locked both rows. The old row takes the new name, and that name's place in the settings.
CREATE OR REPLACE FUNCTION rename_stack(old_name text, new_name text) RETURNS bigint LANGUAGE plpgsql AS $$
DECLARE
    dropped stacks;
    owned record;
    renamed bigint;
BEGIN
    SELECT * INTO dropped FROM stacks WHERE name = new_name;
    UPDATE audit_log SET stack_id = (SELECT id FROM stacks WHERE name = old_name)
    WHERE stack_id = dropped.id;
    FOR owned IN
        SELECT conrelid::regclass AS name FROM pg_constraint
        WHERE confrelid = 'stacks'::regclass AND confdeltype = 'a'
    LOOP
        EXECUTE format('DELETE FROM %s WHERE stack_id = $1', owned.name) USING dropped.id;
    END LOOP;
    DELETE FROM stacks WHERE id = dropped.id;

    UPDATE stacks SET name = new_name,
        configured = coalesce(dropped.configured, false), gone = false, emptied = false,
        pattern = dropped.pattern, moved_from = NULL,
        repository = coalesce(dropped.repository, repository), path = coalesce(dropped.path, path),
        fence = fence + 1, check_requested = true, status = 'pending', reason = NULL
    WHERE name = old_name RETURNING id INTO renamed;
    RETURN renamed;
END
$$;
ALTER TABLE stacks DROP COLUMN renamed_from;

-- The files that a stack's applies left in its folder, and the lists of them. Its memo `files` names those.
CREATE TABLE kept_files (
    stack_id bigint NOT NULL REFERENCES stacks,
    -- Keyed, of the content.
    hash     text NOT NULL,
    key_id   text NOT NULL,
    sealed   bytea NOT NULL,
    PRIMARY KEY (stack_id, hash)
);
ALTER TABLE kept_files ALTER sealed SET STORAGE EXTERNAL;
