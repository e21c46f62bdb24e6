-- Code that knows only version 2 can still use the file, so this leaves `schema_version` at 2.

-- How often a handler has failed on the message.
ALTER TABLE cloudbridge_messages ADD COLUMN failures INTEGER NOT NULL DEFAULT 0;
-- How often in a row it was started alone, on suspicion of killing the process, and did not finish.
ALTER TABLE cloudbridge_messages ADD COLUMN solo_runs INTEGER NOT NULL DEFAULT 0;
