-- ARGV: the most messages, bytes and messages of one group; the lease's length; its token.
-- Returns the ids joined, their records and their counts; or with no ids, the time until something
-- is due (-1 for never) and the bell's last ring.
local max, max_bytes, max_per_group = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local deadline, token = format('%d', now + ARGV[4]), ARGV[5]

local function reached(key, limit)
  return call('ZRANGEBYSCORE', key, '-inf', now_text, 'LIMIT', 0, limit)
end

-- Ends leases that have run out. Until then their receipts are good.
local function take_back(leases)
  local dues = {}
  apply('ZREM', LEASES, leases)
  for _, lease in ipairs(leases) do
    call('HINCRBY', COUNTS, lease:sub(1, 16), 1)
    push(dues, '0', lease:sub(1, 16))
  end
  apply('ZADD', DUE, dues)
end

local function take_back_groups(groups)
  if #reached(LEASES, 1) == 0 then return end
  for _, group in ipairs(groups) do
    local holds, leases = call('ZRANGEBYLEX', HOLDS, '[' .. group, '(' .. group .. '~'), {}
    for index, hold in ipairs(holds) do leases[index] = hold:sub(-32) .. group end
    apply('ZREM', HOLDS, holds)
    take_back(leases)
  end
end

-- The oldest message of each group, and then their followers in turn, each up to the first that
-- is not due. Returns the ids, and the group of each.
local function choose_from(groups)
  local ids, owners, depth = {}, {}, 0
  while #groups > 0 and #ids < max and depth < max_per_group do
    local share = math.min(math.ceil((max - #ids) / #groups), max_per_group - depth)
    local runs, candidates = {}, {}
    for index, group in ipairs(groups) do
      local run = call('ZRANGEBYLEX', MEMBERS, '[' .. group, '(' .. group .. '~', 'LIMIT', depth, share)
      runs[index] = { before = #candidates, length = #run }
      for _, member in ipairs(run) do push(candidates, member:sub(-16)) end
    end
    if #candidates == 0 then break end

    local dues, going_on = call('ZMSCORE', DUE, unpack(candidates)), {}
    for round = 1, share do
      for index, run in ipairs(runs) do
        if round <= run.length and #ids < max then
          if (tonumber(dues[run.before + round]) or 0) > now then
            run.length = 0
          else
            push(ids, candidates[run.before + round])
            push(owners, groups[index])
            if round == share then push(going_on, groups[index]) end
          end
        end
      end
    end
    groups, depth = going_on, depth + share
  end
  return ids, owners
end

local ids, owners, groups
if ordered then
  groups = reached(GROUPS, max)
  take_back_groups(groups)
  ids, owners = choose_from(groups)
else
  take_back(reached(LEASES, max))
  ids = reached(DUE, max)
end

if #ids == 0 then
  if ordered then offer_again(groups) end
  local soonest = math.huge
  for _, key in ipairs(ordered and { GROUPS } or { DUE, LEASES }) do
    soonest = math.min(soonest, tonumber(call('ZRANGE', key, 0, 0, 'WITHSCORES')[2]) or soonest)
  end
  local rung = call('XREVRANGE', BELL, '+', '-', 'COUNT', 1)[1]
  return { '', {}, {}, soonest == math.huge and -1 or math.max(soonest - now, 0), rung and rung[1] or '0' }
end

local records, leases, missing = read(ids, max_bytes), {}, {}
for index = #ids, #records + 1, -1 do ids[index] = nil end
for index, id in ipairs(ids) do
  leases[2 * index - 1] = deadline
  leases[2 * index] = ordered and id .. token .. owners[index] or id .. token
  if not records[index] then
    push(missing, id)
    if ordered then call('ZREM', MEMBERS, owners[index] .. id) end
  end
end

if #missing > 0 then
  apply('ZREM', DUE, missing)
  forget(missing)
  if ordered then offer_again(groups) end
  return redis.error_reply('EVICTED ' .. #missing .. ' messages have no record')
end

if ordered then
  local holds, offers = {}, {}
  for index = 1, #ids do
    push(holds, '0', hold_of(leases[2 * index], deadline))
    push(offers, deadline, owners[index])
  end
  apply('ZREM', DUE, ids)
  apply('ZADD', HOLDS, holds)
  apply('ZADD', GROUPS, offers)
else
  call('ZREMRANGEBYRANK', DUE, 0, #ids - 1)
end
apply('ZADD', LEASES, leases)
return { table.concat(ids), records, counts_of(ids), -1, '' }
