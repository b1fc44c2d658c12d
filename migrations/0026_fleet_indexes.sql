-- The order of the home page.
CREATE INDEX stacks_by_urgency ON stacks ((status = 'in_sync'), name);

-- Each heartbeat looks for these.
CREATE INDEX stacks_with_requests ON stacks (id) WHERE check_requested;
