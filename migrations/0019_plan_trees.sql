-- `store/plans.rs` describes the form. The table `plans` keeps what format 1 stored.
CREATE TABLE plan_trees (
    run_id   bigint PRIMARY KEY REFERENCES runs ON DELETE CASCADE,
    stack_id bigint NOT NULL REFERENCES stacks,
    -- Rises in the order in which a stack's plans were written.
    serial   bigint GENERATED ALWAYS AS IDENTITY,
    key_id   text NOT NULL,
    sealed   bytea NOT NULL
);
CREATE INDEX plan_trees_in_order ON plan_trees (stack_id, serial);

CREATE TABLE plan_chunks (
    stack_id   bigint NOT NULL REFERENCES stacks,
    -- A keyed digest of its content.
    hash       text COLLATE "C" NOT NULL,
    -- No plan outside these serials has it. The end is null while the stack's last plan has it.
    first_plan bigint NOT NULL,
    last_plan  bigint,
    key_id     text NOT NULL,
    sealed     bytea NOT NULL,
    PRIMARY KEY (stack_id, hash)
);
CREATE INDEX plan_chunks_in_use ON plan_chunks (stack_id) WHERE last_plan IS NULL;
