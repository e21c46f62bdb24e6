-- What both layouts do alike.
local steps = {}

-- Other SDKs create no queues, so one that has messages exists. The marker keeps it so once empty.
local is_adopted = false
if call('EXISTS', MARKER) == 0 then
  if ARGV[2] ~= 'create' and call('EXISTS', unpack(KEYS, 2, #layout.probes - 1)) == 0 then
    return redis.error_reply('NOQUEUE no such queue')
  end
  -- A full server refuses a script that starts by adding, and a listener must be able to start.
  if ARGV[2] ~= 'send' then call('DEL', MARKER) end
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
  drop_counts_if_empty()
  for at = 3, #ARGV, 2 do layout.publish(0, ARGV[at], tonumber(ARGV[at + 1])) end
end

-- ARGV: the most messages and bytes; the lease in seconds, or 0 for ever; the most to recover; 24
-- digits for the tokens. Returns the values, handles, identities (ids and attempts) and counts, and
-- the milliseconds until the lease ends or, with no values, until more is due; -1 for never.
function steps.receive()
  local max, room, lease = tonumber(ARGV[3]), tonumber(ARGV[4]), tonumber(ARGV[5])
  drop_counts_if_empty()
  drop_old_counts()
  local sources = layout.recover(ARGV[6], count_expiry, lease > 0)
  local deadline = lease > 0 and now + lease or math.huge
  local score = lease > 0 and format('%d', deadline) or '+inf'

  local values, handles, ids, attempts = {}, {}, {}, {}
  for index = 1, max do
    local value, handle, id, count = layout.pop(ARGV[7], index)
    if not value then break end
    values[index], handles[index], room = value, handle, room - #value
    ids[index], attempts[index] = id or false, count or 0
    if room <= 0 then break end
  end
  if #values > 0 then layout.reserve(values, handles, score) end
  local counts = count_reservations(values, handles, ids, attempts)
  save_counts()

  if #values == 0 then
    deadline = math.huge
    for _, key in ipairs(sources) do
      local first = tonumber(call('ZRANGE', key, 0, 0, 'WITHSCORES')[2]) or math.huge
      deadline = math.min(deadline, math.ceil(first))
    end
  end
  local time_left = deadline < 2 ^ 40 and math.max(deadline * 1000 - now_ms, 0) or -1
  return { values, handles, ids, attempts, counts, time_left }
end

-- ARGV: for each entry its action, its handle, a number, a value, the id and attempts that the
-- receive gave, the counts to keep, and its counts so far. An id or the counts to keep may be empty.
-- Returns for each -1 if the reservation is gone, the milliseconds that an extension grants, or 0.
function steps.settle()
  local handles, names, count, is_any_counted = {}, {}, (#ARGV - 2) / 8, has_counts
  if count == 0 then return {} end
  for entry = 1, count do
    local at = 8 * entry - 5
    local handle, id = ARGV[at + 1], ARGV[at + 4] ~= '' and ARGV[at + 4]
    is_any_counted = is_any_counted or ARGV[at + 6] ~= ''
    handles[entry] = handle
    names[entry] = is_any_counted and reserved_name(handle, id, ARGV[at + 5]) or ''
  end
  preload(names)

  local scores, removed = call('ZMSCORE', layout.deadlines, unpack(handles)), {}
  for entry = 1, count do
    local at = 8 * entry - 5
    if scores[entry] and (ARGV[at + 4] ~= '' or not is_superseded(names[entry], ARGV[at + 7])) then
      removed[#removed + 1] = handles[entry]
    else
      scores[entry] = false
    end
  end
  -- Extended ones too, since a full server refuses a script that starts by adding.
  apply('ZREM', layout.deadlines, removed)

  local results, unhandled, is_over, extended = {}, {}, {}, {}
  for entry = 1, count do
    local at, name = 8 * entry - 5, names[entry]
    local action, handle, number, value, id, attempts, counts, own = unpack(ARGV, at, at + 7)
    if not scores[entry] or is_over[handle] then
      results[entry] = -1
    elseif action == 'extend' then
      extended[handle] = now + 1 + number
      results[entry] = extended[handle] * 1000 - now_ms
      if counts ~= '' then
        take_own_counts(name, own)
        put_counts(name, counts, tonumber(number))
      end
    else
      results[entry], is_over[handle], extended[handle] = 0, true, nil
      layout.after_removing(handle)
      take_own_counts(name, own)
      if counts ~= '' then
        attempts = attempts + (action == 'retry' and 1 or 0)
        name = waiting_name(layout.body_of(value), id ~= '' and id, attempts)
        put_counts(name, counts, tonumber(number))
      end
      if action == 'retry' or action == 'delay' then layout.retry(value, tonumber(number)) end
      if action == 'return' then unhandled[#unhandled + 1] = value end
      if action == 'move' then layout.publish(tonumber(number), value, 0) end
    end
  end
  for handle, deadline in pairs(extended) do call('ZADD', layout.deadlines, deadline, handle) end
  for index = #unhandled, 1, -1 do layout.put_first(unhandled[index]) end
  save_counts()
  return results
end

-- A few messages from this place on, where places count from 0 through all the shelves; and
-- whether they are reserved.
local function few_at(place)
  for shelf, key in ipairs(layout.shelves) do
    local is_list = call('TYPE', key).ok == 'list'
    local length = call(is_list and 'LLEN' or 'ZCARD', key)
    if place < length then
      return call(is_list and 'LRANGE' or 'ZRANGE', key, place, place + 4), shelf == 1
    end
    place = place - length
  end
  return {}
end

-- A page is known by this many of its last messages. A single one could be mistaken for an equal
-- body, or have been retried and be at the back by now.
local TAIL_MESSAGES, DIGEST_BYTES = 8, 10

local function digest_of(body)
  return redis.sha1hex(body):sub(1, DIGEST_BYTES)
end

-- The digests of the last values, the very last first.
local function tail_of(values)
  local tail = ''
  for index = #values, math.max(#values - TAIL_MESSAGES + 1, 1), -1 do
    tail = tail .. digest_of(values[index])
  end
  return tail
end

-- Consumers move messages to earlier places, so a page follows the tail of the one before, wherever
-- that is by now. If it is gone, starting again repeats some and misses none.
local function place_after(tail, was_after)
  local room = 64 * 2 ^ 20
  for place = was_after, math.max(was_after - 5000, 1), -1 do
    local rest = tail
    for at = place - 1, 0, -1 do
      local body = layout.body_of(few_at(at)[1] or '')
      room = room - #body
      if digest_of(body) ~= rest:sub(1, DIGEST_BYTES) then break end
      rest = rest:sub(DIGEST_BYTES + 1)
      if rest == '' then return place end
    end
    if room <= 0 then break end
  end
  return 0
end

-- ARGV: the cursor; the most messages and bytes. Returns the values, their counts, and the next
-- cursor if more may follow. A cursor is a place and the tail of the page before it.
function steps.peek()
  local max, room, values, counts = tonumber(ARGV[4]), tonumber(ARGV[5]), {}, {}
  local was_after, tail = ARGV[3]:match('^(%d+):(%x+)$')
  if not tail and ARGV[3] ~= '' then return redis.error_reply('BADCURSOR not from a peek') end
  local place = tail and place_after(tail, tonumber(was_after)) or 0
  repeat
    local members, is_reserved = few_at(place)
    for _, member in ipairs(members) do
      local body = layout.body_of(member)
      values[#values + 1], place, room = body, place + 1, room - #member
      counts[#values] = counts_in_peek(member, is_reserved)
      if #values == max or room <= 0 then
        return { values, counts, place .. ':' .. tail_of(values) }
      end
    end
  until #members == 0
  return { values, counts, false }
end

-- UNLINK frees the memory on another thread.
function steps.purge()
  call('UNLINK', unpack(KEYS, 2))
end

function steps.delete()
  call('UNLINK', unpack(KEYS))
end

return steps[ARGV[2]]()
