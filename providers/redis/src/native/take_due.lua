-- A receive from a queue that is not ordered.

-- Taking fewer than this from a pack loosens it, since cutting it each time would cost more.
local FEWEST_CUT = 4

-- The first members of DUE that come to `max` messages.
local function first_due()
  local names, count = {}, 0
  repeat
    local step = math.ceil((max - count) / (count > 0 and count / #names or PACK_SIZE))
    local page = call('ZRANGEBYSCORE', DUE, '-inf', now_text, 'LIMIT', #names, step)
    for _, name in ipairs(page) do
      if count >= max then break end
      names[#names + 1], count = name, count + (size_of(name) or 1)
    end
  until count >= max or #page < step
  return names
end

-- Makes two packs of one that waits. Returns the first one's name and bytes.
local function cut(name, pack, size, length)
  local first, due = tonumber(name:sub(1, 16)), call('ZSCORE', DUE, name)
  local front, back = pack_name(first, size), pack_name(first + size, size_of(name) - size)
  call('ZREM', DUE, name)
  drop_packs({ name })
  call('ZADD', DUE, due, front, due, back)
  call('ZADD', PACKS, front:sub(1, 16), front, back:sub(1, 16), back)
  local taken = pack:sub(1, length)
  call('HSET', RECORDS, front, taken, back, pack:sub(length + 1))
  surplus = surplus - 2
  return front, taken
end

-- Returns the names of packs and messages, their records and their counts.
local function take_from_due()
  local names = first_due()
  if #names == 0 then return end
  local records, bytes = read(names, max_bytes)
  keep_first(names, #records)

  local left, missing, count = {}, {}, 0
  for index, name in ipairs(names) do
    local size = size_of(name) or 1
    left[index], count = BITS[size] - 1, count + size
    if not records[index] then push(missing, name) end
  end
  if #missing > 0 then return report_missing(missing) end

  local final = #names
  local name, pack, size = names[final], records[final], size_of(names[final])
  if size and (count > max or bytes > max_bytes) then
    local _, ends = record_bounds(pack, size)
    local wanted = math.min(size, size - (count - max))
    while wanted > 1 and bytes - #pack + ends[wanted - 1] >= max_bytes do wanted = wanted - 1 end
    if wanted < size and count - size + wanted < FEWEST_CUT then
      loosen_waiting_pack(name)
      return take_from_due()
    elseif wanted < size then
      names[final], records[final] = cut(name, pack, wanted, ends[wanted])
      left[final], count = BITS[wanted] - 1, count - size + wanted
    end
  end

  call('ZREMRANGEBYRANK', DUE, '0', final - 1)
  add_share(count, left, names)
  return { names, records, counts_of(names) }
end

