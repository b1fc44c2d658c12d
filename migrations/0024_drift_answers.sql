-- Keyed hashes of an object's ids and names. A write leaves them null, until they are made anew.
ALTER TABLE objects ADD keys bigint[];
CREATE INDEX objects_by_key ON objects USING gin (keys) WHERE keys IS NOT NULL;
CREATE INDEX objects_without_keys ON objects (stack_id) WHERE managed AND keys IS NULL;

-- The objects that an event has named, each with the last such event.
CREATE TABLE hints (
    stack_id     bigint NOT NULL REFERENCES stacks,
    address_hash bytea NOT NULL,
    address      text NOT NULL,
    changed_by   text,
    changed_at   timestamptz NOT NULL,
    changed_with text,
    -- A check has begun since.
    is_taken     boolean NOT NULL DEFAULT false,
    PRIMARY KEY (stack_id, address_hash)
);

-- A branch or a pull request that keeps drift.
CREATE TABLE proposals (
    id             bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    stack_id       bigint NOT NULL REFERENCES stacks,
    created_by     text NOT NULL,
    -- The objects whose corrections it puts off, and the records of drift that it was made from.
    addresses      text[] NOT NULL,
    records        bigint[] NOT NULL,
    -- Null while its patch is being found.
    branch         text,
    number         bigint,
    url            text,
    expires_at     timestamptz NOT NULL,
    checked_at     timestamptz NOT NULL DEFAULT now(),
    -- Once it is merged or closed: the number of the request whose fetch will show which.
    closed_request bigint
);
CREATE INDEX proposals_of_stack ON proposals (stack_id);

ALTER TABLE drift
    ADD is_unplanned boolean NOT NULL DEFAULT false,
    ADD changed_by text,
    ADD changed_at timestamptz,
    ADD changed_with text;
CREATE INDEX drift_by_time ON drift (stack_id, detected_at);

-- What a provider has listed of one type, for all stacks that share its configuration.
CREATE TABLE listings (
    scope     bigint PRIMARY KEY,
    listed_at timestamptz NOT NULL DEFAULT now(),
    key_id    text NOT NULL,
    sealed    bytea NOT NULL
);

CREATE TABLE discoveries (
    stack_id bigint PRIMARY KEY REFERENCES stacks,
    settings text NOT NULL,
    due_at   timestamptz NOT NULL,
    -- What could not be listed, and why.
    key_id   text,
    sealed   bytea
);

CREATE TABLE unmanaged (
    id              bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    stack_id        bigint NOT NULL REFERENCES stacks,
    kind            text NOT NULL,
    -- The same for each stack that finds the object.
    key             bigint NOT NULL,
    -- An object of any state that has one of these is this one.
    keys            bigint[] NOT NULL,
    is_ignored      boolean NOT NULL,
    found_at        timestamptz NOT NULL DEFAULT now(),
    acknowledged_by text,
    key_id          text NOT NULL,
    sealed          bytea NOT NULL,
    UNIQUE (key, stack_id)
);
CREATE INDEX unmanaged_of_stack ON unmanaged (stack_id);
