-- A replica's heartbeat extends all of its leases. `lease_until` is only set when one is taken.
CREATE FUNCTION held_until(stacks) RETURNS timestamptz LANGUAGE sql STABLE AS $$
    SELECT greatest($1.lease_until, (SELECT alive_until FROM replicas WHERE holder = $1.holder))
$$;

ALTER TABLE stacks
    -- The last commit that its holder looked at, if later ones were recorded without a look.
    ADD skipped_from text,
    ADD overdue_at timestamptz;

-- A run's log in chunks. Lines and bytes count from the start of the log, and the ends are exclusive.
CREATE TABLE run_logs (
    run_id     bigint NOT NULL REFERENCES runs ON DELETE CASCADE,
    start_line bigint NOT NULL,
    end_line   bigint NOT NULL,
    start_byte bigint NOT NULL,
    end_byte   bigint NOT NULL,
    key_id     text NOT NULL,
    sealed     bytea NOT NULL,
    PRIMARY KEY (run_id, start_line)
);

CREATE INDEX audit_log_of_resolved_creates ON audit_log (stack_id, id) WHERE action = 'stack.resolve';

-- Each apply looks for its readers, and each first run for a stack that it may replace. Both are few.
CREATE INDEX stacks_that_read_backends ON stacks (id) WHERE cardinality(read_places) > 0;
CREATE INDEX stacks_that_have_vanished ON stacks (id) WHERE gone OR emptied OR NOT configured;
