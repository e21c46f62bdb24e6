-- Packs, inline members and shares serve the usual course: received once, and acknowledged. For
-- anything else a message is loosened: it gets a record of its own, and if need be a lease too.

-- A message's own lease is its id, its receive's token and its group if it has one.
local function hold_of(lease, deadline)
  return lease:sub(33) .. format('%015d', deadline) .. lease:sub(1, 32)
end

local function add_leases(leases, deadline)
  local members, holds, score = {}, {}, format('%d', deadline)
  for _, lease in ipairs(leases) do
    push(members, score, lease)
    if ordered then push(holds, '0', hold_of(lease, deadline)) end
  end
  apply('ZADD', LEASES, members)
  apply('ZADD', HOLDS, holds)
end

-- Copies out the messages of a pack that `bits` has, and returns their ids.
local function loosen_from_pack(name, bits)
  local first, size, ids, records = tonumber(name:sub(1, 16)), size_of(name), {}, {}
  local pack = call('HGET', RECORDS, name)
  local starts, ends = record_bounds(pack or '', size)
  for place = 1, size do
    if bit.band(bits, BITS[place - 1]) ~= 0 then
      local id = format('%d', first + place - 1)
      push(ids, id)
      push(records, id, pack and pack:sub(starts[place], ends[place]))
      tally(first + place - 1, 1)
    end
  end
  -- If the pack was evicted, a receive will report the missing records.
  if pack then apply('HSET', RECORDS, records) end
  surplus = surplus - #ids
  return ids
end

-- The messages keep the pack's place in DUE.
local function loosen_waiting_pack(name)
  local due, dues = call('ZSCORE', DUE, name), {}
  if not due then return end
  call('ZREM', DUE, name)
  for _, id in ipairs(loosen_from_pack(name, BITS[size_of(name)] - 1)) do push(dues, due, id) end
  apply('ZADD', DUE, dues)
  drop_packs({ name })
end

-- Returns the message's id.
local function loosen_member(member, group)
  local id = member:sub(#group + 1, #group + 16)
  if is_inline(member, group) then
    local record = record_in(member, group)
    call('ZREM', MEMBERS, member)
    call('ZADD', MEMBERS, '0', group .. id)
    call('HSET', RECORDS, id, record)
    note_length(#record)
  end
  return id
end

-- Ends a run, and gives each message that is left of it a lease with the share's deadline.
local function loosen_run(share, run)
  local name, left, leases = with_runs(share).names[run], share.left[run], {}
  if ordered then
    -- Nothing enters or leaves the front of a group while it is in a share.
    local size = share.sizes[run]
    local members = call('ZRANGEBYLEX', MEMBERS, '[' .. name, '(' .. name .. '~', 'LIMIT', 0, size)
    for place, member in ipairs(members) do
      if place <= size - left then
        surplus = surplus + call('ZREM', MEMBERS, member)
      else
        push(leases, loosen_member(member, name) .. share.token .. name)
      end
    end
  elseif size_of(name) then
    for _, id in ipairs(loosen_from_pack(name, left)) do push(leases, id .. share.token) end
    drop_packs({ name })
  else
    push(leases, name .. share.token)
  end
  share.left[run], share.count = 0, share.count - (ordered and left or #leases)
  add_leases(leases, share.deadline)
end

local function save_shares(shares)
  local states, ended, fields = {}, {}, {}
  for _, share in pairs(shares) do
    shared = shared + share.count - share.loaded
    if share.count == 0 then
      push(ended, share.token)
      push(fields, share.token, share.token .. RUNS)
    elseif share.count ~= share.loaded then
      push(states, share.token, cmsgpack.pack(share.count, share.left))
    end
  end
  apply('HSET', SHARES, states)
  apply('HDEL', SHARES, fields)
  apply('ZREM', DEADLINES, ended)
end

