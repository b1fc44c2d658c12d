-- A browser that has signed in. It may do what its token may, for as long as that is valid.
CREATE TABLE sessions (
    -- SHA-256 of the cookie's 256 random bits.
    hash       bytea PRIMARY KEY,
    -- Null for the admin token, which has no row.
    token      text COLLATE "C" REFERENCES tokens,
    expires_at timestamptz NOT NULL
);

-- The operations that have begun and not ended. It means nothing unless the run is applying.
ALTER TABLE runs ADD under_way jsonb;

-- Every replica hears of a change when it commits. Only names, numbers and statuses are sent.
-- A write to the state and a quick check send nothing, since commits that notify take turns.
CREATE FUNCTION announce(event text, stack bigint, more jsonb) RETURNS void LANGUAGE sql AS $$
    SELECT pg_notify('aplomb_events', (more || jsonb_build_object('event', event, 'stack', name))::text)
    FROM stacks WHERE id = stack
$$;

CREATE FUNCTION announce_stack() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM announce('stack', NEW.id, '{}');
    RETURN NULL;
END
$$;
CREATE TRIGGER announce_new AFTER INSERT ON stacks FOR EACH ROW EXECUTE FUNCTION announce_stack();
CREATE TRIGGER announce_changed
    AFTER UPDATE OF name, status, reason, commit_id, applied_commit, paused_at, client_lock, configured, gone
    ON stacks FOR EACH ROW
    WHEN ((OLD.name, OLD.status, OLD.reason, OLD.commit_id, OLD.applied_commit, OLD.paused_at,
           OLD.client_lock, OLD.configured, OLD.gone)
        IS DISTINCT FROM (NEW.name, NEW.status, NEW.reason, NEW.commit_id, NEW.applied_commit, NEW.paused_at,
           NEW.client_lock, NEW.configured, NEW.gone))
    EXECUTE FUNCTION announce_stack();

CREATE FUNCTION announce_run() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM announce('run', NEW.stack_id, jsonb_build_object('run', NEW.id, 'status', NEW.status));
    RETURN NULL;
END
$$;
CREATE TRIGGER announce_new AFTER INSERT ON runs FOR EACH ROW EXECUTE FUNCTION announce_run();
CREATE TRIGGER announce_changed AFTER UPDATE OF status ON runs FOR EACH ROW
    WHEN (OLD.status <> NEW.status) EXECUTE FUNCTION announce_run();

CREATE FUNCTION announce_drift() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM announce('drift', NEW.stack_id, '{}');
    RETURN NULL;
END
$$;
CREATE TRIGGER announce_changed AFTER INSERT OR UPDATE OF resolved_at ON drift FOR EACH ROW
    EXECUTE FUNCTION announce_drift();

CREATE FUNCTION announce_progress() RETURNS trigger LANGUAGE plpgsql AS $$
BEGIN
    PERFORM announce('progress', stack_id, jsonb_build_object('run', id))
    FROM runs WHERE id = ANY(ARRAY(SELECT DISTINCT run_id FROM ended));
    RETURN NULL;
END
$$;
CREATE TRIGGER announce_new AFTER INSERT ON operations REFERENCING NEW TABLE AS ended
    FOR EACH STATEMENT EXECUTE FUNCTION announce_progress();
