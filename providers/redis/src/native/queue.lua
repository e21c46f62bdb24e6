-- The start of every script on a queue that exists. docs/providers/redis.md describes the keys.
--
-- So that a full server refuses only sends, a send starts with a write that adds data, and a
-- receive or a settlement starts with a removal.
local call, format = redis.call, string.format
local META, RECORDS, BLOCKS, SIZES, DUE, LEASES, COUNTS, GROUPS, MEMBERS, HOLDS, BELL =
  unpack(KEYS, 1, 11)

local version, ordered, born, last, furthest, largest, latest =
  unpack(call('HMGET', META, 'version', 'ordered', 'born', 'last', 'furthest', 'largest', 'latest'))
if not version then return redis.error_reply('NOQUEUE no such queue') end
if version ~= '1' then return redis.error_reply('NEWER layout version ' .. version) end
ordered, furthest, largest = ordered == '1', tonumber(furthest) or 0, tonumber(largest) or 1
latest = tonumber(latest) or 0

local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local now_text = format('%d', now)

local function push(list, item, second)
  local length = #list
  list[length + 1], list[length + 2] = item, second
end

-- Wakes the receivers that wait.
local function ring()
  call('XADD', BELL, 'MAXLEN', 1, '*', '', '')
end

-- The records of the first ids, until they reach `max_bytes`. No step reads much more than that.
local function read(ids, max_bytes)
  local records, count, bytes = {}, 0, 0
  while count < #ids and bytes < max_bytes do
    local step = math.min(math.ceil((max_bytes - bytes) / largest), #ids - count)
    for _, record in ipairs(call('HMGET', RECORDS, unpack(ids, count + 1, count + step))) do
      count, bytes = count + 1, bytes + (record and #record or 0)
      records[count] = record
    end
  end
  return records
end

-- COUNTS has a message's ended deliveries under its id, and its attempts under the id with this
-- ending. The second is never written without the first, so most messages need one look at most.
local ATTEMPTS = ':attempts'

-- For each id its counts, as counts.rs describes them; or an empty list if no message has any.
local function counts_of(ids)
  if #ids == 0 or call('EXISTS', COUNTS) == 0 then return {} end
  local counts, places, fields = call('HMGET', COUNTS, unpack(ids)), {}, {}
  for index, count in ipairs(counts) do
    if count then places[#places + 1], fields[#fields + 1] = index, ids[index] .. ATTEMPTS end
  end
  if #fields == 0 then return {} end
  for at, attempts in ipairs(call('HMGET', COUNTS, unpack(fields))) do
    if attempts then counts[places[at]] = counts[places[at]] .. ' ' .. attempts end
  end
  return counts
end

-- A peek finds messages by the blocks of 100 ids that have any. That is far cheaper to keep than
-- an index of all ids. Returns whether a block has become empty.
local function tally(ids, change)
  local changes, is_any_empty = {}, false
  for _, id in ipairs(ids) do
    local block = id:sub(1, 14)
    changes[block] = (changes[block] or 0) + change
  end
  for block, sum in pairs(changes) do
    local size = call('HINCRBY', SIZES, block, sum)
    if size <= 0 then
      call('HDEL', SIZES, block)
      call('ZREM', BLOCKS, block)
      is_any_empty = true
    elseif size == sum then
      call('ZADD', BLOCKS, '0', block)
    end
  end
  return is_any_empty
end

-- Release 0.1.0 leaves the attempts of a message that it acknowledges. No id is used twice, so they
-- only take up room, and a few at a time are looked for.
local function drop_stray_attempts()
  for _, field in ipairs(call('HRANDFIELD', COUNTS, 16)) do
    if #field > 16 and call('HEXISTS', COUNTS, field:sub(1, 16)) == 0 then
      call('HDEL', COUNTS, field)
    end
  end
end

local function forget(ids)
  if #ids == 0 then return end
  apply('HDEL', RECORDS, ids)
  local has_emptied_block = tally(ids, -1)
  if call('EXISTS', COUNTS) == 0 then return end
  if call('HDEL', COUNTS, unpack(ids)) > 0 then
    local fields = {}
    for index, id in ipairs(ids) do fields[index] = id .. ATTEMPTS end
    apply('HDEL', COUNTS, fields)
  end
  if has_emptied_block then drop_stray_attempts() end
end

-- A lease is an id and a token of 16 bytes each, and its group if it has one.
local function hold_of(lease, deadline)
  return lease:sub(33) .. format('%015d', deadline) .. lease:sub(1, 32)
end

-- Offers each group from when its oldest message is due and its last lease has ended. Returns
-- whether any of them is without a lease.
local function offer_again(groups)
  local offers, empty, is_any_free = {}, {}, false
  for _, group in ipairs(groups) do
    local from, to = '[' .. group, '(' .. group .. '~'
    local head = call('ZRANGEBYLEX', MEMBERS, from, to, 'LIMIT', '0', '1')[1]
    if head then
      local hold = call('ZREVRANGEBYLEX', HOLDS, to, from, 'LIMIT', '0', '1')[1]
      local due = tonumber(call('ZSCORE', DUE, head:sub(-16))) or 0
      push(offers, format('%d', math.max(due, hold and tonumber(hold:sub(-47, -33)) or 0)), group)
      is_any_free = is_any_free or not hold
    else
      push(empty, group)
    end
  end
  apply('ZREM', GROUPS, empty)
  apply('ZADD', GROUPS, offers)
  return is_any_free
end

