-- A pack is the records of messages with consecutive ids, each after its length. None of them has
-- a delay or counts. RECORDS, DUE and PACKS have it under a name: its first id, `+` and its size.

local function pack_name(first, size)
  return format('%d+%d', first, size)
end

-- See tail.lua.
local function tail_size()
  return tail and last - tail + 1 or 0
end

-- How many messages a member of DUE stands for, if it is a pack.
local function size_of(name)
  return #name > 16 and tonumber(name:sub(18))
end

-- Where each record starts and ends. One whose length is damaged has all that is left.
local function record_bounds(pack, size)
  local starts, ends, at = {}, {}, 1
  for place = 1, size do
    local stop = at + 3 <= #pack and at + 3 + struct.unpack('>I4', pack, at)
    local is_whole = stop and (stop == #pack or stop < #pack and place < size)
    starts[place], ends[place] = is_whole and at + 4 or at, is_whole and stop or #pack
    at = ends[place] + 1
  end
  return starts, ends
end

