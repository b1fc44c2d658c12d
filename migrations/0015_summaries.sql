-- Null for runs that were planned before these were counted.
ALTER TABLE runs
    ADD to_forget bigint,
    ADD to_import bigint,
    ADD to_move   bigint;
