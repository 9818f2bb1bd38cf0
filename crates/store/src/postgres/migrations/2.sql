-- No table changes. Rollouts have another shape from here on, which a replica of format 1 would
-- misread, so the new number stops it from writing.
SELECT 1;
