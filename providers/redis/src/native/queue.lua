-- The start of every script on a queue that exists. docs/providers/redis.md describes the keys.
--
-- So that a full server refuses only sends, a send starts with a write that adds data, and any
-- other script starts with a removal.
local call, format = redis.call, string.format
local KEY_COUNT = 16
local META, TAIL, RECORDS, DUE, PACKS, BLOCKS, SIZES, BELL, GROUPS, MEMBERS, ROSTERS, HOLDS
local LEASES, COUNTS, SHARES, DEADLINES
local ordered, last, tail, largest, latest, is_awaited, is_old

-- Turns to the queue whose keys come after the first `offset`. Returns an error, if there is one.
local function open(offset)
  META, TAIL, RECORDS, DUE, PACKS, BLOCKS, SIZES, BELL, GROUPS, MEMBERS, ROSTERS, HOLDS, LEASES,
    COUNTS, SHARES, DEADLINES = unpack(KEYS, offset + 1, offset + KEY_COUNT)
  local meta = call('HMGET', META,
    'version', 'migrated', 'ordered', 'last', 'largest', 'latest', 'awaited', 'tail')
  local version = meta[1]
  if not version then return redis.error_reply('NOQUEUE no such queue') end
  if version ~= '2' and version ~= '1' then
    return redis.error_reply('NEWER layout version ' .. version)
  end
  is_old, ordered, is_awaited = version == '1' or meta[2], meta[3] == '1', meta[7]
  last, largest, latest = tonumber(meta[4]), tonumber(meta[5]) or 1, tonumber(meta[6]) or 0
  tail = tonumber(meta[8])
end

local refusal = open(0)
if refusal then return refusal end

local time = call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local now_text = format('%d', now)

local function push(list, item, second)
  local length = #list
  list[length + 1], list[length + 2] = item, second
end

-- Wakes the receivers that wait.
local function ring()
  if not is_awaited then return end
  is_awaited = false
  call('XADD', BELL, 'MAXLEN', '1', '*', '', '')
  call('HDEL', META, 'awaited')
end

-- `largest` is at least the length of every value in RECORDS, so that a read can bound its bytes.
local function note_length(length)
  if length <= largest then return end
  largest = length
  call('HSET', META, 'largest', format('%d', largest))
end

-- Changes to counters, which `commit` writes. `surplus` is how many more messages there are than
-- entries in RECORDS, or in MEMBERS if the queue is ordered. `shared` is how many are in shares.
local surplus, shared, tallies = 0, 0, {}

-- A peek finds the messages that are in no pack by the blocks of 100 ids that have any. That is far
-- cheaper to keep than an index of all ids.
local function tally(id, change)
  local start = id - id % 100
  tallies[start] = (tallies[start] or 0) + change
end

local function commit()
  if surplus ~= 0 then call('HINCRBY', META, 'surplus', format('%d', surplus)) end
  if shared ~= 0 then call('HINCRBY', META, 'shared', format('%d', shared)) end
  for start, change in pairs(tallies) do
    local block = format('%d', start / 100)
    local size = call('HINCRBY', SIZES, block, format('%d', change))
    if size <= 0 then
      call('HDEL', SIZES, block)
      call('ZREM', BLOCKS, block)
      if ordered then call('HDEL', ROSTERS, block) end
    elseif size == change then
      call('ZADD', BLOCKS, '0', block)
    end
  end
  surplus, shared, tallies = 0, 0, {}
end

