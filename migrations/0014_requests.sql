ALTER TABLE stacks
    -- Counts the requests for a reconciliation. One that began after the first `answered` of them has
    -- ended with this status, at this commit.
    ADD requested       bigint NOT NULL DEFAULT 0,
    ADD answered        bigint NOT NULL DEFAULT 0,
    ADD answered_status text,
    ADD answered_commit text,
    -- The run that began to destroy it, until a run converges.
    ADD destroyed_by bigint;

-- A request to replace, refresh or destroy is a run from the moment that it is made.
ALTER TABLE runs
    ADD request_kind    text,
    ADD request_replace text[],
    ADD request_by      text,
    -- The stack's `requested` when it was made.
    ADD request_number  bigint;
CREATE UNIQUE INDEX runs_requested ON runs (stack_id)
    WHERE request_kind IS NOT NULL AND finished_at IS NULL;

-- Checks supersede the runs that stand, so a request never does. But what is left of a cancelled
-- replacement must wait for approval, as for any cancelled run.
CREATE FUNCTION set_request_aside() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    NEW.standing = NEW.request_kind = 'replace' AND NEW.status = 'cancelled'
        AND NEW.apply_started_at IS NOT NULL;
    -- Without a baseline it planned the newest inputs, and only runs of those go on standing.
    IF NEW.standing AND NOT EXISTS (SELECT FROM baselines WHERE stack_id = NEW.stack_id) THEN
        NEW.basis = 'new_inputs';
    END IF;
    RETURN NEW;
END
$$;
-- Triggers fire in the order of their names, so this one follows `keep_cancelled`.
CREATE TRIGGER set_request_aside BEFORE UPDATE ON runs FOR EACH ROW
    WHEN (NEW.request_kind IS NOT NULL AND NEW.standing) EXECUTE FUNCTION set_request_aside();
