-- ARGV: the three strings that entries.rs describes. If any step is a move: 1 if the moved messages
-- have groups, their entries' numbers, and the messages; the other queue's keys follow ours.
-- Returns the numbers of the entries whose leases are lost. With nothing done, it returns nil if the
-- other queue is of the wrong kind, and a list of just 0 if it needs an entry for every step.
local RELEASE = ('r'):byte()
local has_moves = #ARGV > 3

refusal = prepare()
if refusal then return refusal end
if has_moves then
  -- A script cannot be undone, so whatever could refuse the messages is tried before they leave.
  refusal = open(KEY_COUNT)
  if refusal then return refusal end
  if ordered ~= (ARGV[4] == '1') then return false end
  for _, key in ipairs({ RECORDS, SIZES, ROSTERS }) do call('HLEN', key) end
  for _, key in ipairs({ DUE, PACKS, BLOCKS, GROUPS, MEMBERS }) do call('ZCARD', key) end
  call('XLEN', BELL)
  call('STRLEN', TAIL)
  refusal = prepare()
  if refusal then return refusal end
  draw_on_reserve()
  open(0)
else
  pass_memory_limit(DUE)
end

local steps, done, groups = settle_shares(ARGV[1], ARGV[2], ARGV[3])
if not steps then return { 0 } end

local own, deadlines = {}, {}
for _, step in ipairs(steps) do
  if not step.was_shared then own[#own + 1] = step.lease end
end
for index, deadline in ipairs(#own > 0 and call('ZMSCORE', LEASES, unpack(own)) or {}) do
  deadlines[own[index]] = deadline
end

-- For each lease that this call has met: its new deadline, or false once it is over.
local outcomes = {}
local lost, met, old_holds, is_touched = {}, {}, {}, {}
local done_members, dues, counted, stored = {}, {}, {}, {}
for _, step in ipairs(steps) do
  local action, id, lease = step.action, step.id, step.lease
  local outcome = outcomes[lease]
  if outcome == false or not (outcome or step.was_shared or deadlines[lease]) then
    push(lost, step.number)
  else
    local group = ordered and lease:sub(33)
    if not outcome and not step.was_shared then
      push(met, lease)
      if group then push(old_holds, hold_of(lease, deadlines[lease])) end
    end
    if group and not is_touched[group] then
      is_touched[group] = true
      push(groups, group)
    end

    outcomes[lease] = action == EXTEND and now + step.delay
    if action == ACK or action == MOVE then
      push(done, id)
      tally(tonumber(id), -1)
      if group then push(done_members, group .. id) end
    else
      if step.counts ~= '' then
        push(stored, id, step.counts)
      elseif action == RELEASE then
        push(counted, id)
      end
      -- It was at the front when it was taken, so without a delay it goes back there.
      if action ~= EXTEND then
        push(dues, step.delay > 0 and format('%d', now + step.delay) or '0', id)
      end
    end
  end
end

apply('ZREM', LEASES, met)
apply('ZREM', HOLDS, old_holds)
local extended = {}
for lease, deadline in pairs(outcomes) do
  if deadline then
    extended[deadline] = extended[deadline] or {}
    push(extended[deadline], lease)
  end
end
for deadline, leases in pairs(extended) do add_leases(leases, deadline) end
apply('HSET', COUNTS, stored)
count_deliveries(counted)
forget(done)
apply('ZREM', MEMBERS, done_members)
apply('ZADD', DUE, dues)
if offer_again(groups) or #dues > 0 then ring() end
commit()

if has_moves then
  local is_lost, skipped = {}, {}
  for _, number in ipairs(lost) do is_lost[number] = true end
  for index = 1, #lost > 0 and #ARGV[5] / 2 or 0 do
    skipped[index] = is_lost[(struct.unpack('>H', ARGV[5], 2 * index - 1))]
  end
  open(KEY_COUNT)
  store(6, skipped)
end
return lost
