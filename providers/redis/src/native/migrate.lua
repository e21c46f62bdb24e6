-- One step from version 1 of the layout to version 2. Returns 1 once that is reached.
--
-- Version 1 is version 2 with every message loose, except that a member of DUE can be a range: the
-- first id and the last of messages that were sent together. Ranges become packs, which take less
-- memory, so a full server can do this too. `migrated` is the rank in DUE that the steps have come
-- to. While it is there no release changes the queue, other than by purging or deleting it.
local STEP_MESSAGES, STEP_BYTES = 2000, 4 * 2 ^ 20
if not is_old then return 1 end
pass_memory_limit(DUE)

local dues = {}

-- Returns how many bytes it has read.
local function pack_range(first, final, due)
  local ids, parts, bytes = {}, {}, 0
  local function end_pack()
    if #ids == 1 then
      push(dues, due, ids[1])
    elseif #ids > 1 then
      local name = pack_name(ids[1], #ids)
      call('HSET', RECORDS, name, table.concat(parts))
      call('HDEL', RECORDS, unpack(ids))
      call('ZADD', PACKS, ids[1], name)
      push(dues, due, name)
      for _, id in ipairs(ids) do tally(tonumber(id), -1) end
      surplus, largest = surplus + #ids - 1, math.max(largest, bytes)
    end
    ids, parts, bytes = {}, {}, 0
  end

  local all, total = {}, 0
  for id = first, final do push(all, format('%d', id)) end
  for index, record in ipairs(#all > 1 and call('HMGET', RECORDS, unpack(all)) or { false }) do
    local length = record and 4 + #record or PACK_BYTES
    if #ids == PACK_SIZE or bytes + length > PACK_BYTES then end_pack() end
    push(ids, all[index])
    if record then push(parts, struct.pack('>I4', #record), record) end
    bytes, total = bytes + length, total + (record and length or 0)
  end
  end_pack()
  return total
end

local rank, ranges, messages, bytes = tonumber(call('HGET', META, 'migrated')) or 0, {}, 0, 0
local page = ordered and {} or call('ZRANGE', DUE, rank, rank + STEP_MESSAGES - 1, 'WITHSCORES')
for at = 1, #page, 2 do
  local member = page[at]
  if #member == 32 then
    local first, final = tonumber(member:sub(1, 16)), tonumber(member:sub(17))
    messages, bytes = messages + final - first + 1, bytes + pack_range(first, final, page[at + 1])
    push(ranges, member)
  else
    rank = rank + 1
  end
  if messages >= STEP_MESSAGES or bytes >= STEP_BYTES then break end
end
apply('ZREM', DUE, ranges)
apply('ZADD', DUE, dues)
commit()

call('HSET', META, 'version', '2', 'largest', largest, 'migrated', format('%d', rank + #dues / 2))
if #page > 0 then return 0 end
call('HDEL', META, 'migrated', 'furthest')
return 1
