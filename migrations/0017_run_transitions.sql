-- The daemon's transition function holds these rules.
DROP TRIGGER keep_cancelled ON runs;
DROP TRIGGER set_request_aside ON runs;
DROP FUNCTION keep_cancelled, set_request_aside;
