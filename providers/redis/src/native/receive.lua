-- Returns what was taken, then -1 and nothing; or with nothing taken, three empty lists, the time
-- until something is due (-1 for never) and the bell's last ring.
refusal = prepare()
if refusal then return refusal end

if tail then pass_memory_limit(DUE) end
close_tail()
loosen_expired_shares(max)
if not ordered then take_back(reached(LEASES, max)) end
local taken = (ordered and take_from_groups or take_from_due)()
commit()
if taken then
  if not taken.err then push(taken, -1, '') end
  return taken
end

local soonest = math.huge
for _, key in ipairs(ordered and { GROUPS, DEADLINES } or { DUE, LEASES, DEADLINES }) do
  soonest = math.min(soonest, tonumber(call('ZRANGE', key, 0, 0, 'WITHSCORES')[2]) or soonest)
end
if not is_awaited then
  pass_memory_limit(DUE)
  call('HSET', META, 'awaited', '1')
end
local wait = soonest == math.huge and -1 or math.max(soonest - now, 0)
local rung = call('XREVRANGE', BELL, '+', '-', 'COUNT', 1)[1]
return { {}, {}, {}, wait, rung and rung[1] or '0' }
