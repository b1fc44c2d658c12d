-- How a stack stands to the backend that it declares. The rest of that is in its memo `backend`.
ALTER TABLE stacks
    ADD COLUMN backend_mode text NOT NULL DEFAULT 'unused',
    -- Such as `s3://bucket/key`. It holds no secret.
    ADD COLUMN backend_place text,
    -- The places that its `terraform_remote_state` reads.
    ADD COLUMN read_places text[] NOT NULL DEFAULT '{}';
CREATE INDEX stacks_by_backend ON stacks (backend_place) WHERE backend_place IS NOT NULL;
