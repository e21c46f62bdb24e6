-- ARGV: the most messages, bytes and messages of one group; the lease's length; its token.
-- Returns the ids joined, their records and their counts; or with no ids, the time until something
-- is due (-1 for never) and the bell's last ring.
local max, max_bytes, max_per_group = tonumber(ARGV[1]), tonumber(ARGV[2]), tonumber(ARGV[3])
local deadline, token = format('%d', now + ARGV[4]), ARGV[5]

-- The oldest message of each group, and then their followers in turn, each up to the first that
-- is not due. Returns the ids, and the group of each.
local function choose_from(groups)
  local ids, owners, depth = {}, {}, 0
  while #groups > 0 and #ids < max and depth < max_per_group do
    local share = math.min(math.ceil((max - #ids) / #groups), max_per_group - depth)
    local rows, candidates = {}, {}
    for index, group in ipairs(groups) do
      local from, to = '[' .. group, '(' .. group .. '~'
      local row = call('ZRANGEBYLEX', MEMBERS, from, to, 'LIMIT', depth, share)
      rows[index] = { before = #candidates, length = #row }
      for _, member in ipairs(row) do push(candidates, member:sub(-16)) end
    end
    if #candidates == 0 then break end

    local dues, going_on = call('ZMSCORE', DUE, unpack(candidates)), {}
    for round = 1, share do
      for index, row in ipairs(rows) do
        if round <= row.length and #ids < max then
          if (tonumber(dues[row.before + round]) or 0) > now then
            row.length = 0
          else
            push(ids, candidates[row.before + round])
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

-- A member of DUE is an id, or a run: its first id and its last.
local function bounds(member)
  return tonumber(member:sub(1, 16)), tonumber(member:sub(-16))
end

local function ids_in(members)
  local ids, count = {}, 0
  for _, member in ipairs(members) do
    local first, final = bounds(member)
    for id = first, math.min(final, first + max - count - 1) do
      count = count + 1
      ids[count] = format('%d', id)
    end
    if count == max then break end
  end
  return ids
end

-- Takes the first `count` ids of these members, which are the first of DUE, off it.
local function take_off(members, count)
  for rank, member in ipairs(members) do
    local first, final = bounds(member)
    local taken = math.min(final - first + 1, count)
    count, furthest = count - taken, math.max(furthest, first + taken - 1)
    if count == 0 then
      local due = first + taken <= final and call('ZSCORE', DUE, member)
      call('ZREMRANGEBYRANK', DUE, 0, rank - 1)
      if due then call('ZADD', DUE, due, format('%d%d', first + taken, final)) end
      return call('HSET', META, 'furthest', format('%d', furthest))
    end
  end
end

local ids, owners, groups, members
if ordered then
  groups = reached(GROUPS, max)
  take_back_groups(groups)
  ids, owners = choose_from(groups)
else
  take_back(reached(LEASES, max))
  members = reached(DUE, max)
  ids = ids_in(members)
end

if #ids == 0 then
  if ordered then offer_again(groups) end
  local soonest = math.huge
  for _, key in ipairs(ordered and { GROUPS } or { DUE, LEASES }) do
    soonest = math.min(soonest, tonumber(call('ZRANGE', key, 0, 0, 'WITHSCORES')[2]) or soonest)
  end
  local wait = soonest == math.huge and -1 or math.max(soonest - now, 0)
  local rung = call('XREVRANGE', BELL, '+', '-', 'COUNT', 1)[1]
  return { '', {}, {}, wait, rung and rung[1] or '0' }
end

local records, leases, is_damaged = read(ids, max_bytes), {}, false
for index = #ids, #records + 1, -1 do ids[index] = nil end
for index, id in ipairs(ids) do
  leases[2 * index - 1] = deadline
  leases[2 * index] = ordered and id .. token .. owners[index] or id .. token
  is_damaged = is_damaged or not records[index]
end
if ordered then apply('ZREM', DUE, ids) else take_off(members, #ids) end

if is_damaged then
  local missing = {}
  for index, id in ipairs(ids) do
    if records[index] then call('ZADD', DUE, 0, id) else push(missing, id) end
    if ordered and not records[index] then call('ZREM', MEMBERS, owners[index] .. id) end
  end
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
  apply('ZADD', HOLDS, holds)
  apply('ZADD', GROUPS, offers)
end
apply('ZADD', LEASES, leases)
return { table.concat(ids), records, counts_of(ids), -1, '' }
