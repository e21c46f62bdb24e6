-- Reads and removes what is stored.

-- The first of these records or packs, until they reach `max_bytes`. No step reads much more.
local function read(names, max_bytes)
  local records, count, bytes = {}, 0, 0
  while count < #names and bytes < max_bytes do
    local step = math.min(math.ceil((max_bytes - bytes) / largest), #names - count)
    for _, record in ipairs(call('HMGET', RECORDS, unpack(names, count + 1, count + step))) do
      count, bytes = count + 1, bytes + (record and #record or 0)
      records[count] = record
    end
  end
  return records, bytes
end

-- For each id its counts, as counts.rs describes them; or an empty list if no message has any.
local function counts_of(ids)
  if #ids == 0 or call('EXISTS', COUNTS) == 0 then return {} end
  return call('HMGET', COUNTS, unpack(ids))
end

local function count_deliveries(ids)
  for first = 1, #ids, 1000 do
    local some, raised = { unpack(ids, first, math.min(first + 999, #ids)) }, {}
    local counts = counts_of(some)
    for index, id in ipairs(some) do
      local deliveries, attempts = (counts[index] or ''):match('^(%d*)(.*)')
      push(raised, id, format('%d', (tonumber(deliveries) or 0) + 1) .. attempts)
    end
    apply('HSET', COUNTS, raised)
  end
end

-- Removes the records of messages that have been taken off the tally.
local function forget(ids)
  apply('HDEL', RECORDS, ids)
  if #ids > 0 and call('EXISTS', COUNTS) == 1 then apply('HDEL', COUNTS, ids) end
end

local function drop_packs(names)
  apply('HDEL', RECORDS, names)
  apply('ZREM', PACKS, names)
  surplus = surplus + #names
end

-- The name of the last pack that starts at this id or before it.
local function pack_before(id)
  return call('ZREVRANGEBYSCORE', PACKS, format('%d', id), '-inf', 'LIMIT', '0', '1')[1]
end

local function member_of(group, id)
  local from, to = format('%d', id), format('%d', id + 1)
  return call('ZRANGEBYLEX', MEMBERS, '[' .. group .. from, '(' .. group .. to)[1]
end

local function record_in(member, group)
  return member:sub(#group + 17 + TIME_BYTES)
end

