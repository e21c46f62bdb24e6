-- A hash of what a body cannot say about its message: the deliveries that its `attempts` does not
-- count, and its true failures and solo runs. counts.rs describes these counts.
--
-- The layouts have no ids, so counts are filed under a name that follows from the message. Equal
-- messages have one name, under which their counts are stacked. Any of them may take any.
local DELIVERIES = KEYS[#layout.probes]
-- Other SDKs remove messages but not their counts.
local KEPT_SECONDS = 7 * 24 * 3600
local has_counts = call('EXISTS', DELIVERIES) == 1

-- Fields are read and written through these tables, so that a batch takes a few commands.
local fields, changed, longest_wait = {}, {}, 0

local function preload(names)
  if not has_counts or #names == 0 then return end
  for index, value in ipairs(call('HMGET', DELIVERIES, unpack(names))) do
    if not changed[names[index]] then fields[names[index]] = value end
  end
end

local function may_have_counts()
  return has_counts or next(changed) ~= nil
end

local function get(name)
  if has_counts and fields[name] == nil then preload({ name }) end
  return fields[name]
end

local function set(name, value)
  fields[name], changed[name] = value or false, true
end

local function save_counts()
  local written, removed = {}, {}
  for name in pairs(changed) do
    if fields[name] then
      written[#written + 1], written[#written + 2] = name, fields[name]
    else
      removed[#removed + 1] = name
    end
  end
  -- Redis keeps a small hash as a list, which is slow to search, until it has had a long field.
  if #written > 16 and not has_counts then
    local long = ('-'):rep(256)
    call('HSET', DELIVERIES, long, '')
    removed[#removed + 1] = long
  end
  apply('HSET', DELIVERIES, written)
  apply('HDEL', DELIVERIES, removed)
  if #written > 0 and call('TTL', DELIVERIES) < longest_wait + KEPT_SECONDS then
    call('EXPIRE', DELIVERIES, format('%d', longest_wait + KEPT_SECONDS))
  end
end

-- A field holds `counts/depth/time`: the top of a stack, how many lie below it, and when its
-- message was due. The one below is in the field `depth#name`.
local function look_at(name)
  local value = get(name)
  if value then return value:match('^(%d[%d ]*)/(%d+)/') end
end

local now_text = format('%d', now)

local function put_counts(name, counts, wait)
  local _, depth = look_at(name)
  depth = depth and format('%d', depth + 1) or '0'
  if depth ~= '0' then set(depth .. '#' .. name, get(name)) end
  set(name, counts .. '/' .. depth .. '/' .. (wait and format('%d', now + wait) or now_text))
  if wait and wait > longest_wait then longest_wait = wait end
end

local function take_counts(name)
  local counts, depth = look_at(name)
  if not counts then return end
  local below = depth ~= '0' and depth .. '#' .. name
  set(name, below and get(below))
  if below then set(below, false) end
  return counts
end

-- Takes these very counts, if they are near the top of the stack, and otherwise the top ones.
local function take_own_counts(name, own)
  local top = take_counts(name)
  if not top or top == own then return end
  local others = { top }
  while others[#others] ~= own and #others < 200 and look_at(name) do
    others[#others + 1] = take_counts(name)
  end
  table.remove(others, others[#others] == own and #others or 1)
  for index = #others, 1, -1 do put_counts(name, others[index]) end
end

-- So that counts whose message has gone pass to no later one with an equal body.
local function drop_counts_if_empty()
  if has_counts and call('EXISTS', unpack(layout.shelves)) == 0 then
    call('UNLINK', DELIVERIES)
    has_counts = false
  end
end

-- The hash of a busy queue never expires, so a few of its fields are checked at a time.
local function drop_old_counts()
  local sample = has_counts and call('HRANDFIELD', DELIVERIES, 8, 'WITHVALUES') or {}
  for at = 1, #sample, 2 do
    local due = tonumber(sample[at + 1]:match('/(%d+)$')) or 0
    if due + KEPT_SECONDS < now then set(sample[at], false) end
  end
end

