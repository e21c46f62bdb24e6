-- ARGV: a letter for each entry; their leases; then what the entries need, in turn.
--   a  acknowledge
--   e  extend: the length
--   r  release, u the same but uncounted: the delay
--   p  replace: the delay and the record
-- Returns the numbers of the entries whose leases are lost.
local actions = ARGV[1]
local count = #actions
local deadlines = call('ZMSCORE', LEASES, unpack(ARGV, 2, count + 1))

-- The usual call only acknowledges, and every lease holds. It needs none of the bookkeeping below.
if not ordered and not actions:find('[^a]') then
  local ids = {}
  for number = 1, count do
    if not deadlines[number] then break end
    ids[number] = ARGV[number + 1]:sub(1, 16)
  end
  -- Fewer are removed if a lease is there twice.
  if #ids == count and call('ZREM', LEASES, unpack(ARGV, 2, count + 1)) == count then
    forget(ids)
    return {}
  end
end

local ACK, EXTEND, UNCOUNTED, REPLACE = ('aeup'):byte(1, 4)

local taken = count + 1
local function argument()
  taken = taken + 1
  return ARGV[taken]
end

-- For each lease that this call has met: its new deadline, or false once it is over.
local outcomes = {}
local lost, met, old_holds, groups, is_touched = {}, {}, {}, {}, {}
local done, done_members, dues, counted, records = {}, {}, {}, {}, {}
for number = 1, count do
  local action, lease = actions:byte(number), ARGV[number + 1]
  local length = action ~= ACK and tonumber(argument())
  local record = action == REPLACE and argument()
  local outcome = outcomes[lease]
  if not deadlines[number] or outcome == false then
    push(lost, number)
  else
    local id, group = lease:sub(1, 16), ordered and lease:sub(33)
    if not outcome then
      met[#met + 1] = lease
      if group then push(old_holds, hold_of(lease, deadlines[number])) end
    end
    if group and not is_touched[group] then
      is_touched[group] = true
      push(groups, group)
    end

    outcomes[lease] = action == EXTEND and now + length
    if action == ACK then
      done[#done + 1] = id
      if group then push(done_members, group .. id) end
    elseif action ~= EXTEND then
      -- It was at the front when it was taken, so without a delay it goes back there.
      push(dues, length > 0 and format('%d', now + length) or '0', id)
      if action ~= UNCOUNTED then push(counted, id) end
      if record then
        push(records, id, record)
        largest = math.max(largest, #record)
      end
    end
  end
end

apply('ZREM', LEASES, met)
apply('ZREM', HOLDS, old_holds)
forget(done)
if #done < #met then
  local leases, holds = {}, {}
  for _, lease in ipairs(met) do
    if outcomes[lease] then
      push(leases, format('%d', outcomes[lease]), lease)
      if ordered then push(holds, '0', hold_of(lease, outcomes[lease])) end
    end
  end
  apply('ZADD', LEASES, leases)
  apply('ZADD', HOLDS, holds)
end
apply('ZREM', MEMBERS, done_members)
apply('ZADD', DUE, dues)
for _, id in ipairs(counted) do call('HINCRBY', COUNTS, id, 1) end
if #records > 0 then
  apply('HSET', RECORDS, records)
  call('HSET', META, 'largest', largest)
end
if offer_again(groups) or #dues > 0 then ring() end
return lost
