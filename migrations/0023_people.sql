-- Those who have signed in through the identity provider.
CREATE TABLE people (
    id               bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    issuer           text NOT NULL,
    subject          text NOT NULL,
    name             text NOT NULL,
    groups           text[] NOT NULL,
    -- When the provider last gave that name and those groups.
    confirmed_at     timestamptz NOT NULL DEFAULT now(),
    -- A refresh token may work only once, so one request at a time asks the provider.
    confirming_until timestamptz,
    -- The provider's tokens, with which it is asked again.
    key_id           text,
    sealed           bytea,
    UNIQUE (issuer, subject)
);

ALTER TABLE sessions
    ADD person_id bigint REFERENCES people,
    ADD is_command_line boolean NOT NULL DEFAULT false,
    -- Why it has ended early. The row stays for a while, so that the sign-in page can say so.
    ADD ended text;

-- Each approval and rejection. A run may need several.
CREATE TABLE answers (
    id        bigint GENERATED ALWAYS AS IDENTITY PRIMARY KEY,
    run_id    bigint NOT NULL REFERENCES runs ON DELETE CASCADE,
    -- Of the plan that was answered.
    digest    bytea,
    approves  boolean NOT NULL,
    name      text NOT NULL,
    person_id bigint,
    groups    text[] NOT NULL,
    comment   text,
    at        timestamptz NOT NULL DEFAULT now()
);
CREATE INDEX answers_by_run ON answers (run_id);

-- A person's name can change between a request and its approval.
ALTER TABLE runs ADD request_person_id bigint;

-- The keys of the tokens that runs get.
CREATE TABLE signing_keys (
    id         text PRIMARY KEY,
    public     jsonb NOT NULL,
    signs_from timestamptz NOT NULL,
    key_id     text NOT NULL,
    sealed     bytea NOT NULL
);

-- The one stack that has told of each repository that cannot be fetched.
CREATE TABLE fetch_failures (
    repository text PRIMARY KEY,
    stack_id   bigint NOT NULL REFERENCES stacks ON DELETE CASCADE
);
