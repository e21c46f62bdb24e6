-- The start of a send, whose arguments send.lua describes.
local has_groups, are_dead_letters, window, numbers_at = struct.unpack('>BBI4', ARGV[1])
local has_claims = numbers_at <= #ARGV[1]

-- A shortcut for one pack that the tail has room for, as `tail_takes` in tail.lua judges that. Merely
-- to define the rest of the script takes the server longer than this does. A tail shows that the
-- queue is unordered and migrated, and that no receiver waits to be woken.
if #ARGV == 3 and has_groups == 0 and are_dead_letters == 0 and not has_claims then
  local size, meta = ARGV[2]:byte(), redis.call('HMGET', KEYS[1], 'version', 'last', 'tail')
  local has_room = size > 0 and meta[1] == '2' and meta[3] and meta[2] + size - meta[3] < PACK_SIZE
  local length = has_room and redis.call('STRLEN', KEYS[2]) or 0
  if length > 0 and length + #ARGV[3] <= PACK_BYTES then
    redis.call('APPEND', KEYS[2], ARGV[3])
    return { redis.call('HINCRBY', KEYS[1], 'last', size) - size + 1 }
  end
end

