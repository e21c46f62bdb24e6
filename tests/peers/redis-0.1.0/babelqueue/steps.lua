-- What both layouts do alike.
local steps = {}

-- Other SDKs create no queues, so one that has messages exists. The marker keeps it so once empty.
local is_adopted = false
if call('EXISTS', MARKER) == 0 then
  if ARGV[2] ~= 'create' and call('EXISTS', unpack(KEYS, 2, #layout.probes)) == 0 then
    return redis.error_reply('NOQUEUE no such queue')
  end
  call('HSET', MARKER, 'version', 1)
  is_adopted = true
elseif call('HGET', MARKER, 'version') ~= '1' then
  return redis.error_reply('NEWER layout version')
end

-- A script is not rolled back, so a key of the wrong type must fail it before a message is in hand.
-- KEYS has this queue's keys, and then those of any queue to which a message moves.
for index, key in ipairs(KEYS) do
  call(layout.probes[(index - 1) % #layout.probes + 1], key)
end

function steps.adopt()
  return is_adopted and 1 or 0
end
steps.create = steps.adopt
steps.count = layout.count

-- ARGV: each message's value and its delay in seconds.
function steps.send()
  for at = 3, #ARGV, 2 do layout.publish(0, ARGV[at], tonumber(ARGV[at + 1])) end
end

-- ARGV: the most messages and bytes; the lease in seconds, or 0 for ever; the most to recover; 24
-- digits for the tokens. Returns the values, handles and attempts, and the milliseconds until the
-- lease ends or, with no values, until more is due; -1 for never.
function steps.receive()
  local max, room, lease = tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5])
  local sources = layout.recover(ARGV[6], lease > 0)
  local deadline = lease > 0 and now + lease or math.huge
  local score = lease > 0 and format('%d', deadline) or '+inf'

  local values, handles, attempts = {}, {}, {}
  for index = 1, max do
    local value, handle, count = layout.reserve(score, format('%s%08x', ARGV[7], index))
    if not value then break end
    values[index], handles[index], attempts[index], room = value, handle, count, room - #value
    if room <= 0 then break end
  end

  if #values == 0 then
    deadline = math.huge
    for _, key in ipairs(sources) do
      local first = tonumber(call('ZRANGE', key, 0, 0, 'WITHSCORES')[2]) or math.huge
      deadline = math.min(deadline, math.ceil(first))
    end
  end
  local time_left = deadline < 2 ^ 40 and math.max(deadline * 1000 - now_ms, 0) or -1
  return { values, handles, attempts, time_left }
end

-- ARGV: for each entry its action, its handle, a number and a value. Returns for each -1 if the
-- reservation is gone, the milliseconds that an extension grants, or 0.
function steps.settle()
  local results, unhandled = {}, {}
  for at = 3, #ARGV, 4 do
    local action, handle, number, value = unpack(ARGV, at, at + 3)
    local result = call('ZSCORE', layout.deadlines, handle) and 0 or -1
    number = tonumber(number)
    if result == 0 and action == 'extend' then
      local deadline = now + 1 + number
      -- A full server refuses a script that starts by adding.
      call('ZREM', layout.deadlines, handle)
      call('ZADD', layout.deadlines, deadline, handle)
      result = deadline * 1000 - now_ms
    elseif result == 0 then
      layout.remove(handle)
      if action == 'retry' then layout.retry(value, number) end
      if action == 'return' then unhandled[#unhandled + 1] = value end
      if action == 'move' then layout.publish(number, value, 0) end
    end
    results[#results + 1] = result
  end
  for index = #unhandled, 1, -1 do layout.put_first(unhandled[index]) end
  return results
end

-- ARGV: how many to skip; the most messages and bytes. Returns the values, and whether more follow.
function steps.peek()
  local skip, max, room = tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5])
  local values = {}
  for _, key in ipairs(layout.shelves) do
    local is_list = call('TYPE', key).ok == 'list'
    local length = call(is_list and 'LLEN' or 'ZCARD', key)
    while skip < length do
      for _, member in ipairs(call(is_list and 'LRANGE' or 'ZRANGE', key, skip, skip + 9)) do
        values[#values + 1], skip, room = layout.body_of(member), skip + 1, room - #member
        if #values == max or room <= 0 then return { values, 1 } end
      end
    end
    skip = skip - length
  end
  return { values, 0 }
end

-- UNLINK frees the memory on another thread.
function steps.purge()
  call('UNLINK', unpack(KEYS, 2))
end

function steps.delete()
  call('UNLINK', unpack(KEYS))
end

return steps[ARGV[2]]()
