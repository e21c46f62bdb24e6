-- Laravel's layout. A reservation's handle is its member of RESERVED.
local RESERVED, DELAYED, NOTIFY = KEYS[3], KEYS[4], KEYS[5]
local layout = {
  probes = { 'HLEN', 'LLEN', 'ZCARD', 'ZCARD', 'LLEN', 'HLEN' },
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

local function migrate(key, limit, on_expiry)
  local members = reached(key, limit)
  if #members > 0 then call('ZREMRANGEBYRANK', key, 0, #members - 1) end
  for _, member in ipairs(members) do
    local body = layout.body_of(member)
    layout.publish(0, body, 0)
    if key == RESERVED then on_expiry(member, body) end
  end
end

-- Returns the sorted sets from which more will come.
function layout.recover(limit, on_expiry, expires)
  local sources = expires and { DELAYED, RESERVED } or { DELAYED }
  for _, key in ipairs(sources) do migrate(key, limit, on_expiry) end
  return sources
end

function layout.identify(body)
  local is_decoded, envelope = pcall(decode, body)
  if is_decoded then return identity(envelope) end
end

function layout.handle_of(member)
  return member
end

-- Returns the next body, its handle, and an envelope's identity.
function layout.pop()
  local member = call('LPOP', READY)
  if not member then return end
  local body = layout.body_of(member)
  return body, counted(body)
end

-- Reserves what was popped. A handle that has a twin is changed.
function layout.reserve(_, handles, deadline)
  local scores, members, is_taken, twins = call('ZMSCORE', RESERVED, unpack(handles)), {}, {}, {}
  for index, handle in ipairs(handles) do
    if scores[index] or is_taken[handle] then
      twins[#twins + 1] = index
    else
      is_taken[handle], members[#members + 1], members[#members + 2] = true, deadline, handle
    end
  end
  apply('ZADD', RESERVED, members)
  for _, index in ipairs(twins) do handles[index] = place(RESERVED, deadline, handles[index]) end
  call('LPOP', NOTIFY, #handles)
end

function layout.after_removing() end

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

