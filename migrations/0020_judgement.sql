-- What the last check read of an object, where the state has something else. A write to the object
-- deletes its row first, and so ends the observation.
CREATE TABLE observations (
    stack_id     bigint NOT NULL,
    address_hash bytea NOT NULL,
    address      text NOT NULL,
    -- Keyed. It spares a write when the same is seen again.
    digest       bytea NOT NULL,
    key_id       text NOT NULL,
    sealed       bytea NOT NULL,
    PRIMARY KEY (stack_id, address_hash),
    FOREIGN KEY (stack_id, address_hash) REFERENCES objects ON DELETE CASCADE
);

-- What caused a run.
ALTER TABLE runs ADD COLUMN causes_key_id text, ADD COLUMN causes bytea;

-- Corrections are a kind of run of their own. One that people were asked about keeps its answer.
UPDATE runs SET basis = 'correction'
WHERE basis = 'baseline' AND trigger = 'drift' AND standing AND addresses <> '{}';

-- It changes when the data is loaded into another cluster, or into tables that are made anew.
CREATE FUNCTION database_fingerprint() RETURNS text LANGUAGE plpgsql STABLE AS $$
BEGIN
    RETURN 'stacks'::regclass::oid || ' ' || (SELECT system_identifier FROM pg_control_system());
EXCEPTION WHEN insufficient_privilege OR feature_not_supported THEN
    RETURN 'stacks'::regclass::oid::text;
END
$$;

CREATE TABLE database_identity (
    only_row    boolean PRIMARY KEY DEFAULT true CHECK (only_row),
    fingerprint text NOT NULL,
    -- It rises at the start and the end of each apply. Each replica keeps the highest that it saw.
    counter     bigint NOT NULL DEFAULT 0,
    -- When either last showed that the database was restored.
    restored_at timestamptz
);
INSERT INTO database_identity (fingerprint) VALUES (database_fingerprint());

-- A restore that was noticed before this time is no longer a reason to doubt the stack's state.
-- A new stack may have existed before a restore that is less than an hour old.
ALTER TABLE stacks ADD COLUMN verified_at timestamptz NOT NULL DEFAULT now() - interval '1 hour';
