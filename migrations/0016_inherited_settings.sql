ALTER TABLE stacks
    -- For a table that names one match of a glob: that glob's table.
    ADD inherits         text,
    -- It has begun or ceased to inherit from a glob, and has not been in sync since.
    ADD inherits_changed boolean NOT NULL DEFAULT false;
