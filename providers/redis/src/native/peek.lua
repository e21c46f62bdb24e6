-- Finds messages by their ids.

-- The group of each message of a block that was stored inline, by its id.
local function roster_of(block)
  local roster, groups, at = call('HGET', ROSTERS, block) or '', {}, 1
  while true do
    local ending, length, name_at = roster:match('^(%d%d)(%d+):()', at)
    if not ending then return groups end
    groups[block * 100 + ending] = roster:sub(at + 2, name_at + length - 1)
    at = name_at + length
  end
end

-- Returns the ids, records and counts of a page, whether each is leased, and the id after which
-- more may follow.
local function peek(after, max, max_bytes)
  after, max, max_bytes = tonumber(after), tonumber(max), tonumber(max_bytes)
  -- Each of three searches lowers `searched` to where it has stopped.
  local found, records, is_leased, searched = {}, {}, {}, math.huge
  local function note(id, record, leased)
    push(found, id)
    records[id], is_leased[id] = record, leased
  end
  local runs
  local function run_named(name)
    runs = runs or all_runs()
    local entry = runs[name]
    if not entry then return 0, 0 end
    return entry.share.left[entry.run], ordered and entry.share.sizes[entry.run]
  end

  local most_blocks, candidates = math.floor(max / 100), {}
  local start = '[' .. format('%016d', after + 1):sub(1, 14)
  local blocks = call('ZRANGEBYLEX', BLOCKS, start, '+', 'LIMIT', 0, most_blocks)
  for _, block in ipairs(blocks) do
    for id = math.max(block * 100, after + 1), block * 100 + 99 do
      push(candidates, format('%d', id))
    end
  end
  local loose = read(candidates, max_bytes)
  if #loose < #candidates or #blocks == most_blocks then searched = tonumber(candidates[#loose]) end
  -- In version 1, DUE has ranges of ids, which are past the furthest that was ever leased.
  local furthest = is_old and not ordered and (tonumber(call('HGET', META, 'furthest')) or 0)
  for index, record in ipairs(loose) do
    local id = tonumber(candidates[index])
    if record then
      note(id, record, id <= (furthest or id) and not call('ZSCORE', DUE, candidates[index]))
    end
  end

  local bytes = 0
  for _, block in ipairs(ordered and blocks or {}) do
    local groups = roster_of(block)
    for id = math.max(block * 100, after + 1), math.min(block * 100 + 99, searched) do
      local group = not records[id] and groups[id]
      local member = group and member_of(group, id)
      if member and is_inline(member, group) then
        local left, size, place = 0, 0, 1
        if call('ZSCORE', GROUPS, group) == 'inf' then
          left, size = run_named(group)
          place = call('ZLEXCOUNT', MEMBERS, '[' .. group, '[' .. member)
        end
        if place > size - left then note(id, record_in(member, group), place <= size) end
        bytes = bytes + #member
        if bytes >= max_bytes then
          searched = id
          break
        end
      end
    end
  end

  local names, seen = { pack_before(after) }, 0
  local to = searched == math.huge and '+inf' or format('%d', searched)
  local later = call('ZRANGEBYSCORE', PACKS, format('(%d', after), to, 'LIMIT', 0, max)
  for _, name in ipairs(later) do push(names, name) end
  local tail_name = tail and pack_name(tail, tail_size())
  push(names, tail_name)
  for _, name in ipairs(names) do
    local first, size = tonumber(name:sub(1, 16)), size_of(name)
    local is_tail = name == tail_name
    local pack = first + size - 1 > after
      and (is_tail and call('GET', TAIL) or call('HGET', RECORDS, name))
    if pack then
      local starts, ends = record_bounds(pack, size)
      local left = not is_tail and not call('ZSCORE', DUE, name) and run_named(name)
      for place = math.max(after + 1 - first, 0), size - 1 do
        if not left or bit.band(left, BITS[place]) ~= 0 then
          note(first + place, pack:sub(starts[place + 1], ends[place + 1]), left)
        end
      end
      seen, bytes = seen + size, bytes + #pack
    end
    if seen >= max or bytes >= max_bytes or name == later[max] then
      searched = math.min(searched, first + size - 1)
      break
    end
  end

  table.sort(found)
  local ids, page, leased, page_bytes = {}, {}, {}, 0
  for index, id in ipairs(found) do
    if id > searched then break end
    ids[index], page[index], leased[index] = format('%d', id), records[id], is_leased[id] and 1 or 0
    page_bytes = page_bytes + #records[id]
    if index == max or page_bytes >= max_bytes then searched = id end
  end
  return { ids, page, counts_of(ids), leased, searched < math.huge and format('%d', searched) }
end

-- One step of the search for the group of a message whose record is damaged. Returns the cursor of
-- the next step, and the group once it is found.
local function group_of(id, cursor)
  local listed = roster_of(id:sub(1, 14))[tonumber(id)]
  if listed then return { '0', listed } end
  local page = call('ZSCAN', MEMBERS, cursor, 'MATCH', '*' .. id, 'COUNT', 10000)
  for at = 1, #page[2], 2 do
    local group = page[2][at]:sub(1, -17)
    local length, name = group:match('^(%d+):(.*)')
    if name and tonumber(length) == #name then return { '0', group } end
  end
  return { page[1], false }
end

