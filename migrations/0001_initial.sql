-- Whatever may hold a secret is a `bytea` beside the id of the key that sealed it. Rows refer to a
-- stack by its id, and so does the sealing, so a stack's name is stored in one place only.

CREATE TABLE encryption_keys (
    id         text PRIMARY KEY,
    created_at timestamptz NOT NULL DEFAULT now()
);

CREATE TABLE stacks (
    id         bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    name       text COLLATE "C" NOT NULL UNIQUE,
    -- False once the settings no longer have it. Its state stays.
    configured boolean NOT NULL DEFAULT true,

    lineage   text NOT NULL,
    serial    bigint NOT NULL DEFAULT 0,
    -- Whether it has ever held a managed object.
    has_state boolean NOT NULL DEFAULT false,

    -- The lease. Each reconciliation raises the fence, and every write checks it.
    holder      text,
    fence       bigint NOT NULL DEFAULT 0,
    lease_until timestamptz,

    -- Requests that any replica may leave for the holder.
    check_requested boolean NOT NULL DEFAULT false,
    retry_requested boolean NOT NULL DEFAULT false,

    status         text NOT NULL DEFAULT 'pending',
    reason_key_id  text,
    reason         bytea,
    commit_id      text,
    applied_commit text,
    last_check_at  timestamptz,

    -- Counted here, so that removing history never lowers a counter.
    checks_in_sync  bigint NOT NULL DEFAULT 0,
    checks_differs  bigint NOT NULL DEFAULT 0,
    checks_failed   bigint NOT NULL DEFAULT 0,
    drift_detected  bigint NOT NULL DEFAULT 0,
    drift_corrected bigint NOT NULL DEFAULT 0
);

CREATE TABLE runs (
    id       bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    stack_id bigint NOT NULL REFERENCES stacks,
    -- What was planned: `new_inputs` or `baseline`.
    basis    text NOT NULL,
    trigger  text NOT NULL,
    status   text NOT NULL,
    -- True while later checks come to the same result, and so add no run.
    standing boolean NOT NULL DEFAULT false,

    commit_id      text,
    commit_author  text,
    commit_subject text,
    -- Keyed digests: of the inputs, and of the inputs with the changes or with the failure.
    inputs_digest  bytea,
    digest         bytea,

    plan_timestamp timestamptz,
    to_add         bigint,
    to_change      bigint,
    to_destroy     bigint,
    addresses      text[] NOT NULL DEFAULT '{}',

    -- The reason and the diagnostics.
    notes_key_id text,
    notes        bytea,

    -- Set on a failed apply: how many have failed in a row, and when to try again.
    failures integer NOT NULL DEFAULT 0,
    retry_at timestamptz,

    created_at       timestamptz NOT NULL DEFAULT now(),
    approved_by      text,
    approved_at      timestamptz,
    rejected_by      text,
    rejected_at      timestamptz,
    apply_started_at timestamptz,
    finished_at      timestamptz
);
CREATE INDEX runs_of_stack ON runs (stack_id, id);
CREATE INDEX runs_standing ON runs (stack_id) WHERE standing;
CREATE INDEX runs_active ON runs (stack_id) WHERE status IN ('planning', 'applying');
CREATE INDEX runs_rejected ON runs (stack_id, inputs_digest) WHERE status = 'rejected';

CREATE TABLE run_counts (
    stack_id bigint NOT NULL REFERENCES stacks,
    trigger  text NOT NULL,
    status   text NOT NULL,
    count    bigint NOT NULL,
    PRIMARY KEY (stack_id, trigger, status)
);

CREATE FUNCTION count_run() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    INSERT INTO run_counts VALUES (NEW.stack_id, NEW.trigger, NEW.status, 1)
    ON CONFLICT (stack_id, trigger, status) DO UPDATE SET count = run_counts.count + 1;
    RETURN NULL;
END
$$;
CREATE TRIGGER count_finished_runs AFTER UPDATE OF finished_at ON runs FOR EACH ROW
    WHEN (OLD.finished_at IS NULL AND NEW.finished_at IS NOT NULL) EXECUTE FUNCTION count_run();

-- As they are shown, with secrets hidden.
CREATE TABLE plans (
    run_id bigint NOT NULL REFERENCES runs ON DELETE CASCADE,
    format text NOT NULL,
    key_id text NOT NULL,
    sealed bytea NOT NULL,
    PRIMARY KEY (run_id, format)
);

CREATE TABLE operations (
    run_id     bigint NOT NULL REFERENCES runs ON DELETE CASCADE,
    id         bigint GENERATED ALWAYS AS IDENTITY,
    address    text NOT NULL,
    operation  text NOT NULL,
    status     text NOT NULL,
    elapsed_ms bigint NOT NULL,
    PRIMARY KEY (run_id, id)
);

-- The inputs of the last run that applied whole or planned empty. No row: the baseline is void.
CREATE TABLE baselines (
    stack_id bigint PRIMARY KEY REFERENCES stacks,
    key_id   text NOT NULL,
    sealed   bytea NOT NULL
);

CREATE TABLE objects (
    stack_id     bigint NOT NULL REFERENCES stacks,
    -- An address can be longer than an index entry may be.
    address_hash bytea NOT NULL,
    address      text COLLATE "C" NOT NULL,
    managed      boolean NOT NULL,
    key_id       text NOT NULL,
    sealed       bytea NOT NULL,
    PRIMARY KEY (stack_id, address_hash)
);

CREATE TABLE outputs (
    stack_id bigint NOT NULL REFERENCES stacks,
    name     text COLLATE "C" NOT NULL,
    key_id   text NOT NULL,
    sealed   bytea NOT NULL,
    PRIMARY KEY (stack_id, name)
);

-- Provider calls that began, and whose result is not recorded yet.
CREATE TABLE intents (
    stack_id  bigint NOT NULL REFERENCES stacks,
    id        text NOT NULL,
    address   text COLLATE "C" NOT NULL,
    run_id    bigint,
    opened_at timestamptz NOT NULL DEFAULT now(),
    key_id    text NOT NULL,
    sealed    bytea NOT NULL,
    PRIMARY KEY (stack_id, id)
);

-- Every version of each managed object and output. A null `sealed` is a removal.
CREATE TABLE state_history (
    stack_id   bigint NOT NULL REFERENCES stacks,
    serial     bigint NOT NULL,
    id         bigint GENERATED ALWAYS AS IDENTITY,
    kind       text NOT NULL,
    name       text NOT NULL,
    run_id     bigint,
    written_at timestamptz NOT NULL DEFAULT now(),
    key_id     text NOT NULL,
    sealed     bytea,
    PRIMARY KEY (stack_id, serial, id)
);

-- One commit to a stack's state, in one round trip. False if the fence has moved on. The arrays hold
-- one edit at each position, and a null in `values_sealed` removes its row.
--
-- Each row is reached by its whole key. A set-based statement, planned while the stack was small,
-- would go on reading all of its objects at every commit.
CREATE FUNCTION commit_state(
    stack bigint, held_fence bigint, run bigint, voids_baseline boolean, sealed_with text,
    kinds text[], names text[], addresses text[], values_sealed bytea[]
) RETURNS boolean LANGUAGE plpgsql SET enable_seqscan = off AS $$
DECLARE
    new_serial bigint;
    edit record;
BEGIN
    UPDATE stacks SET serial = serial + 1, has_state = has_state OR 'managed' = ANY(kinds)
    WHERE id = stack AND fence = held_fence RETURNING serial INTO new_serial;
    IF NOT FOUND THEN
        RETURN false;
    END IF;
    IF voids_baseline THEN
        DELETE FROM baselines WHERE stack_id = stack;
    END IF;

    FOR edit IN
        SELECT *, sha256(convert_to(name, 'UTF8')) AS hash
        FROM unnest(kinds, names, addresses, values_sealed) AS given (kind, name, address, sealed)
    LOOP
        CASE edit.kind
        WHEN 'managed', 'data' THEN
            DELETE FROM objects WHERE stack_id = stack AND address_hash = edit.hash;
            INSERT INTO objects (stack_id, address_hash, address, managed, key_id, sealed)
            SELECT stack, edit.hash, edit.name, edit.kind = 'managed', sealed_with, edit.sealed
            WHERE edit.sealed IS NOT NULL;
        WHEN 'output' THEN
            DELETE FROM outputs WHERE stack_id = stack AND name = edit.name;
            INSERT INTO outputs (stack_id, name, key_id, sealed)
            SELECT stack, edit.name, sealed_with, edit.sealed WHERE edit.sealed IS NOT NULL;
        WHEN 'intent' THEN
            DELETE FROM intents WHERE stack_id = stack AND id = edit.name;
            INSERT INTO intents (stack_id, id, address, run_id, key_id, sealed)
            SELECT stack, edit.name, edit.address, run, sealed_with, edit.sealed
            WHERE edit.sealed IS NOT NULL;
        END CASE;
        IF edit.kind IN ('managed', 'output') THEN
            INSERT INTO state_history (stack_id, serial, kind, name, run_id, key_id, sealed)
            VALUES (stack, new_serial, edit.kind, edit.name, run, sealed_with, edit.sealed);
        END IF;
    END LOOP;
    RETURN true;
END
$$;

CREATE TABLE drift (
    id           bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    stack_id     bigint NOT NULL REFERENCES stacks,
    address      text NOT NULL,
    -- Its kind and its attributes.
    key_id       text NOT NULL,
    sealed       bytea NOT NULL,
    detected_at  timestamptz NOT NULL DEFAULT now(),
    resolved_at  timestamptz,
    -- Null when it went away in any other way.
    corrected_by bigint
);
CREATE INDEX drift_of_stack ON drift (stack_id, id);
CREATE INDEX drift_open ON drift (stack_id) WHERE resolved_at IS NULL;
