-- Laravel's layout. A reservation's handle is its member of RESERVED.
local RESERVED, DELAYED, NOTIFY = KEYS[3], KEYS[4], KEYS[5]
local layout = {
  probes = { 'HLEN', 'LLEN', 'ZCARD', 'ZCARD', 'LLEN' },
  deadlines = RESERVED,
  shelves = { RESERVED, READY, DELAYED },
}

-- A sorted set would merge two equal messages. So the second gets a serial number in white space,
-- which JSON readers skip and we take off again.
local TAG_BYTES = 35

local function place(key, score, body)
  local member = body
  while call('ZADD', key, 'NX', score, member) == 0 do
    local serial, digits = call('HINCRBY', MARKER, 'twins', 1), {}
    for index = 1, 32 do
      digits[index], serial = serial % 2 == 0 and ' ' or '\t', math.floor(serial / 2)
    end
    member = body .. '\r\n\r' .. table.concat(digits)
  end
  return member
end

function layout.body_of(member)
  local is_tagged = #member >= TAG_BYTES and member:find('^\r\n\r[ \t]+$', -TAG_BYTES)
  return is_tagged and member:sub(1, -TAG_BYTES - 1) or member
end

-- `at` is where the keys of the queue start in KEYS, less one.
function layout.publish(at, body, delay)
  if delay > 0 then return place(KEYS[at + 4], now + delay, body) end
  call('RPUSH', KEYS[at + 2], body)
  call('RPUSH', KEYS[at + 5], 1)
end

local function migrate(key, limit)
  local members = reached(key, limit)
  if #members > 0 then call('ZREMRANGEBYRANK', key, 0, #members - 1) end
  for _, member in ipairs(members) do layout.publish(0, layout.body_of(member), 0) end
end

-- Returns the sorted sets from which more will come.
function layout.recover(limit, expires)
  local sources = expires and { DELAYED, RESERVED } or { DELAYED }
  for _, key in ipairs(sources) do migrate(key, limit) end
  return sources
end

function layout.reserve(deadline)
  local member = call('LPOP', READY)
  if not member then return end
  local body = layout.body_of(member)
  local copy, attempts = counted(body)
  local handle = place(RESERVED, deadline, copy)
  call('LPOP', NOTIFY)
  return body, handle, attempts
end

function layout.remove(handle)
  call('ZREM', RESERVED, handle)
end

function layout.retry(body, delay)
  place(DELAYED, now + delay, layout.body_of(body))
end

function layout.put_first(body)
  call('LPUSH', READY, body)
  call('RPUSH', NOTIFY, 1)
end

function layout.count()
  local later = '(' .. now
  local leased = call('ZCOUNT', RESERVED, later, '+inf')
  local delayed = call('ZCOUNT', DELAYED, later, '+inf')
  local all = call('LLEN', READY) + call('ZCARD', RESERVED) + call('ZCARD', DELAYED)
  return { all - leased - delayed, leased, delayed }
end

