-- What the scripts that take leases share.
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

