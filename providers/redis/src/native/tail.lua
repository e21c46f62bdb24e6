-- The tail is a pack that is still growing, so that messages which are sent one at a time are as
-- cheap to receive as a batch. It has the ids from `tail` to `last`, and is in no index yet.

-- Whether a pack can join it. A tail that has no bytes was evicted.
local function tail_takes(pack, size)
  local length = tail and tail_size() + size <= PACK_SIZE and call('STRLEN', TAIL) or 0
  return length > 0 and length + #pack <= PACK_BYTES
end

-- Makes an ordinary pack of it. That comes before any message is taken, or stored elsewhere.
local function close_tail()
  if not tail then return end
  local name, pack = pack_name(tail, tail_size()), call('GET', TAIL)
  -- If it was evicted, a receive will report the missing records.
  if pack then
    call('HSET', RECORDS, name, pack)
    note_length(#pack)
  end
  call('ZADD', DUE, format('%d', math.min(latest, now)), name)
  call('ZADD', PACKS, name:sub(1, 16), name)
  call('DEL', TAIL)
  call('HDEL', META, 'tail')
  surplus, tail = surplus + tail_size() - 1, nil
end

