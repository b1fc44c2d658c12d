-- Each filter of runs has an index that gives the newest first, for all stacks and for one.
CREATE INDEX runs_by_status ON runs (status, id);
CREATE INDEX runs_by_trigger ON runs (trigger, id);
CREATE INDEX runs_of_stack_by_status ON runs (status, stack_id, id);
CREATE INDEX runs_of_stack_by_trigger ON runs (trigger, stack_id, id);
CREATE INDEX runs_by_commit ON runs (commit_id COLLATE "C");
CREATE INDEX runs_by_age ON runs (created_at);

-- `runs.addresses`, turned round. It holds hashes, as an address can be longer than an index entry may be.
CREATE TABLE run_addresses (
    run_id   bigint NOT NULL REFERENCES runs ON DELETE CASCADE,
    stack_id bigint NOT NULL,
    hash     bigint NOT NULL
);

-- Of each address, and of each start of one that a `[` follows.
CREATE FUNCTION address_hashes(addresses text[]) RETURNS SETOF bigint LANGUAGE sql IMMUTABLE AS $$
    SELECT DISTINCT hashtextextended(array_to_string(parts[:length], '['), 0)
    FROM unnest(addresses) AS address, string_to_array(address, '[') AS parts,
        generate_subscripts(parts, 1) AS length
$$;

CREATE FUNCTION index_addresses() RETURNS trigger LANGUAGE plpgsql SET enable_seqscan = off AS $$
BEGIN
    DELETE FROM run_addresses WHERE run_id = NEW.id;
    INSERT INTO run_addresses SELECT NEW.id, NEW.stack_id, * FROM address_hashes(NEW.addresses);
    RETURN NULL;
END
$$;
CREATE TRIGGER index_addresses AFTER INSERT OR UPDATE OF addresses ON runs FOR EACH ROW
    EXECUTE FUNCTION index_addresses();

INSERT INTO run_addresses SELECT id, stack_id, hash FROM runs, address_hashes(addresses) AS hash;
CREATE INDEX run_addresses_of_run ON run_addresses (run_id);
CREATE INDEX run_addresses_by_hash ON run_addresses (hash, run_id);
CREATE INDEX run_addresses_of_stack ON run_addresses (hash, stack_id, run_id);
