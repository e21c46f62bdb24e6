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
function layout.after_removing(handle)
  return handle:sub(33, 33) == ':' and call('LREM', PROCESSING, 1, handle:sub(34)) == 1
end

-- Returns the sorted sets from which more will come.
function layout.recover(limit, on_expiry)
  for _, handle in ipairs(reached(DEADLINES, limit)) do
    call('ZREM', DEADLINES, handle)
    if layout.after_removing(handle) then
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

-- Returns the next value and its handle.
function layout.pop(token, index)
  -- Not LMOVE, which a full server refuses.
  local value = call('LPOP', READY)
  if value then return value, format('%s%08x:', token, index) .. value end
end

function layout.reserve(values, handles, deadline)
  local deadlines = {}
  for index, handle in ipairs(handles) do
    deadlines[2 * index - 1], deadlines[2 * index] = deadline, handle
  end
  apply('RPUSH', PROCESSING, values)
  apply('ZADD', DEADLINES, deadlines)
end

function layout.retry(value)
  call('RPUSH', READY, value)
end

function layout.put_first(value)
  call('LPUSH', READY, value)
end

function layout.count()
  return { call('LLEN', READY), call('LLEN', PROCESSING), 0 }
end

