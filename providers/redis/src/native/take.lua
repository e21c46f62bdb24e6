-- What both kinds of receive share.
-- ARGV: the most messages, bytes, messages of one group and groups; the lease's length; its token.
local max, max_bytes = tonumber(ARGV[1]), tonumber(ARGV[2])
local max_per_group, max_groups, token = tonumber(ARGV[3]), tonumber(ARGV[4]), ARGV[6]

local function add_share(count, left, names, sizes)
  local deadline = format('%d', now + ARGV[5])
  -- A cluster's client sends a call again if its reply is lost. What the first took must return.
  if call('ZADD', DEADLINES, 'NX', deadline, token) == 0 then
    loosen_share(token)
    call('ZADD', DEADLINES, deadline, token)
  end
  local runs = sizes and cmsgpack.pack(names, sizes) or cmsgpack.pack(names)
  call('HSET', SHARES, token, cmsgpack.pack(count, left), token .. RUNS, runs)
  shared = shared + count
end

local function keep_first(list, count)
  for index = #list, count + 1, -1 do list[index] = nil end
end

-- Removes the last traces of messages whose records are gone.
local function report_missing(names)
  local ids, packs, count = {}, {}, 0
  apply('ZREM', DUE, names)
  for _, name in ipairs(names) do
    local size = size_of(name)
    if size then surplus = surplus - size else tally(tonumber(name), -1) end
    push(size and packs or ids, name)
    count = count + (size or 1)
  end
  forget(ids)
  drop_packs(packs)
  return redis.error_reply('EVICTED ' .. count .. ' messages have no record')
end

