-- The list layout. A reservation's handle is its member of DEADLINES: a token, a colon, the value.
local PROCESSING, DEADLINES = KEYS[3], KEYS[4]
local layout = {
  probes = { 'HLEN', 'LLEN', 'LLEN', 'ZCARD', 'HLEN' },
  deadlines = DEADLINES,
  shelves = { PROCESSING, READY },
}

function layout.body_of(value)
  return value
end

-- `at` is where the keys of the queue start in KEYS, less one.
function layout.publish(at, value)
  call('RPUSH', KEYS[at + 2], value)
end

-- Returns whether the value was in PROCESSING.
function layout.remove(handle)
  call('ZREM', DEADLINES, handle)
  return handle:sub(33, 33) == ':' and call('LREM', PROCESSING, 1, handle:sub(34)) == 1
end

-- Returns the sorted sets from which more will come.
function layout.recover(limit, on_expiry)
  for _, handle in ipairs(reached(DEADLINES, limit)) do
    if layout.remove(handle) then
      call('RPUSH', READY, handle:sub(34))
      on_expiry(handle, handle:sub(34))
    end
  end
  return { DEADLINES }
end

-- A reservation changes no body here, so no message needs an identity.
function layout.identify() end

-- The handle of a value in PROCESSING. Only a peek asks, and the search reads a bounded amount.
local handles
function layout.handle_of(value)
  if not handles then
    handles = {}
    local room = 16 * 2 ^ 20
    for rank = 0, 5000 do
      local handle = room > 0 and call('ZRANGE', DEADLINES, rank, rank)[1]
      if not handle then break end
      handles[handle:sub(34)], room = handle, room - #handle
    end
  end
  return handles[value]
end

function layout.reserve(deadline, token)
  -- Not LMOVE, which a full server refuses.
  local value = call('LPOP', READY)
  if not value then return end
  local handle = token .. ':' .. value
  call('RPUSH', PROCESSING, value)
  call('ZADD', DEADLINES, deadline, handle)
  return value, handle
end

function layout.after_reserving() end

function layout.retry(value)
  call('RPUSH', READY, value)
end

function layout.put_first(value)
  call('LPUSH', READY, value)
end

function layout.count()
  return { call('LLEN', READY), call('LLEN', PROCESSING), 0 }
end

