-- Leases chosen messages out of turn, each on a lease of its own.
-- ARGV: the lease's length; its token; then each message's id and group, which may be empty.
-- Returns their groups and ids, their records and their counts; or nil to be called again, when it
-- has ended as many old leases as one call should.
local MOST_ENDED = 1000
local deadline, token = now + ARGV[1], ARGV[2]
refusal = prepare()
if refusal then return refusal end
pass_memory_limit(DUE)
close_tail()

local has_more = loosen_expired_shares(MOST_ENDED)
if not ordered and not has_more then
  local expired = reached(LEASES, MOST_ENDED)
  take_back(expired)
  has_more = #expired == MOST_ENDED
end
if has_more then
  commit()
  return false
end

-- A group in a share can have no other lease, so its run is loosened first.
local function free_groups()
  local groups, is_touched, runs, shares = {}, {}, nil, {}
  for at = 4, #ARGV, 2 do
    local group = ARGV[at]
    local offer = not is_touched[group] and tonumber(call('ZSCORE', GROUPS, group))
    is_touched[group] = true
    if offer then push(groups, group) end
    if offer == math.huge then
      runs = runs or all_runs()
      local found = runs[group]
      if found then
        loosen_run(found.share, found.run)
        shares[found.share.token] = found.share
      end
    elseif offer and offer <= now then
      take_back_groups({ group })
    end
  end
  save_shares(shares)
  return groups
end

-- Returns whether the queue may have the message.
local function loosen(id, group)
  if ordered then
    local member = member_of(group, id)
    if member and is_inline(member, group) then
      call('ZADD', DUE, format('%d', time_in(member, group)), loosen_member(member, group))
    end
    return member
  end
  local name = not call('ZSCORE', DUE, id) and pack_before(id)
  if name and tonumber(id) < name:sub(1, 16) + size_of(name) then loosen_waiting_pack(name) end
  return group == ''
end

local groups, names, ids, records, leases = ordered and free_groups() or {}, {}, {}, {}, {}
for at = 3, #ARGV, 2 do
  local id, group = ARGV[at], ARGV[at + 1]
  local is_due = loosen(id, group) and (tonumber(call('ZSCORE', DUE, id)) or math.huge) <= now
  local record = is_due and call('HGET', RECORDS, id)
  if record then
    push(names, group .. id)
    push(ids, id)
    push(records, record)
    push(leases, id .. token .. group)
  end
end
apply('ZREM', DUE, ids)
add_leases(leases, deadline)
offer_again(groups)
commit()
return { names, records, counts_of(ids) }
