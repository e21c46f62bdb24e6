local function add_to_tail(pack, size)
  if not tail_takes(pack, size) then
    close_tail()
    commit()
  end
  call('APPEND', TAIL, pack)
  local first, final = format('%d', tail or last + 1), format('%d', last + size)
  call('HSET', META, 'tail', first, 'last', final, 'latest', now_text)
  ring()
end

-- Stores the messages that pack.rs has put in ARGV from `from` on, under the ids after `last`.
-- It leaves out those whose numbers are keys of `skipped`.
local function store(from, skipped)
  -- The hint starts afresh once the queue has been empty.
  if largest > PACK_BYTES and call('EXISTS', RECORDS) == 0 then
    largest = 1
    call('HSET', META, 'largest', '1')
  end

  local plan, at, number, next_id = ARGV[from], 1, 0, last + 1
  local only_size = not ordered and #ARGV == from + 1 and not next(skipped) and plan:byte() or 0
  if only_size > 0 and only_size <= PACK_SIZE / 2 then
    return add_to_tail(ARGV[#ARGV], only_size)
  end
  close_tail()

  local records, dues, packs, members, offers, rosters = {}, {}, {}, {}, {}, {}

  local function add(record, delay, group, is_small)
    number = number + 1
    if skipped[number] then return end
    local id, due = format('%d', next_id), delay > 0 and format('%d', now + delay) or now_text
    tally(next_id, 1)
    next_id = next_id + 1
    if ordered then push(offers, due, group) end
    if is_small then
      local block = id:sub(1, 14)
      rosters[block] = rosters[block] or {}
      push(rosters[block], id:sub(15), group)
      return push(members, '0', group .. id .. now_text .. record)
    end
    if ordered then push(members, '0', group .. id) end
    push(records, id, record)
    push(dues, due, id)
    if #record > largest then largest = #record end
  end

  local function add_pack(pack, size)
    for place = 1, next(skipped) and size or 0 do
      if skipped[number + place] then
        local starts, ends = record_bounds(pack, size)
        for each = 1, size do add(pack:sub(starts[each], ends[each]), 0) end
        return
      end
    end
    local name = pack_name(next_id, size)
    push(records, name, pack)
    push(dues, now_text, name)
    push(packs, name:sub(1, 16), name)
    number, next_id, surplus = number + size, next_id + size, surplus + size - 1
    if #pack > largest then largest = #pack end
  end

  for index = from + 1, #ARGV do
    local size, delay, group
    size, delay, group, at = struct.unpack('>BdI4c0', plan, at)
    if size > 0 and not ordered then
      add_pack(ARGV[index], size)
    else
      add(ARGV[index], delay, group, size > 0)
    end
  end

  -- Even a batch of repeats writes, so that replicas have to confirm the messages that it repeats.
  local final, most = format('%d', next_id - 1), format('%d', largest)
  call('HSET', META, 'last', final, 'largest', most, 'latest', now_text)
  commit()
  if next_id == last + 1 then return end
  apply('HSET', RECORDS, records)
  apply('ZADD', DUE, dues)
  apply('ZADD', PACKS, packs)
  if not ordered then return ring() end

  apply('ZADD', MEMBERS, members)
  for block, roster in pairs(rosters) do
    call('HSET', ROSTERS, block, (call('HGET', ROSTERS, block) or '') .. table.concat(roster))
  end
  -- A group that has messages has its offer already, and nobody needs waking for it.
  if call('ZADD', GROUPS, 'NX', unpack(offers)) > 0 then ring() end
end

-- Lets dead letters into a full server. It fails once the reserve is used up.
local function draw_on_reserve()
  write_from_reserve(DUE, 'HSET', META, 'latest', now_text)
end

