-- What the scripts that take leases share.
local function reached(key, limit)
  return call('ZRANGEBYSCORE', key, '-inf', now_text, 'LIMIT', '0', format('%d', limit))
end

-- Returns how many messages it had.
local function loosen_share(token)
  local share, groups = load_shares({ token })[1], {}
  if not share then return call('ZREM', DEADLINES, token) end
  for run, left in ipairs(share.left) do
    if left > 0 then
      loosen_run(share, run)
      if ordered then push(groups, share.names[run]) end
    end
  end
  save_shares({ share })
  offer_again(groups)
  return share.loaded
end

-- Loosens shares that have run out, until they come to `enough` messages. Returns whether they did.
local function loosen_expired_shares(enough)
  while enough > 0 do
    local token = reached(DEADLINES, 1)[1]
    if not token then return false end
    pass_memory_limit(DUE)
    enough = enough - loosen_share(token)
  end
  return true
end

-- Ends leases that have run out. Until then their receipts are good.
local function take_back(leases)
  local ids, dues = {}, {}
  apply('ZREM', LEASES, leases)
  for index, lease in ipairs(leases) do
    ids[index] = lease:sub(1, 16)
    push(dues, '0', ids[index])
  end
  apply('ZADD', DUE, dues)
  count_deliveries(ids)
end

local function take_back_groups(groups)
  if #groups == 0 or #reached(LEASES, 1) == 0 then return end
  for _, group in ipairs(groups) do
    local holds, leases = call('ZRANGEBYLEX', HOLDS, '[' .. group, '(' .. group .. '~'), {}
    for index, hold in ipairs(holds) do leases[index] = hold:sub(-32) .. group end
    apply('ZREM', HOLDS, holds)
    take_back(leases)
  end
end

