-- The most messages and bytes in a pack, as in pack.rs.
local PACK_SIZE, PACK_BYTES = 30, 16384

