-- Requests and previews are kinds of run of their own. A replacement that was cancelled halfway
-- stands for the inputs that it planned, and keeps their kind.
UPDATE runs SET basis = 'request' WHERE request_kind IS NOT NULL AND NOT standing;
UPDATE runs SET basis = 'preview' WHERE trigger = 'preview';
