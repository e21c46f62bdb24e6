-- Looks at a queue, or empties it. ARGV: the step, and its own arguments.
local steps = {}

function steps.is_ordered()
  return ordered and 1 or 0
end

function steps.count()
  local leased = call('ZCOUNT', LEASES, '(' .. now_text, '+inf')
  -- See clock.lua.
  local delayed = call('ZCOUNT', DUE, format('(%d', math.max(now, latest)), '+inf')
  return { math.max(call('HLEN', RECORDS) - leased - delayed, 0), leased, delayed }
end

-- Returns the ids, records and counts of a page, whether each is leased, and the id after which
-- more may follow.
function steps.peek(after, max, max_bytes)
  local most_blocks, candidates = math.floor(max / 100), {}
  local start = '[' .. format('%016d', after + 1):sub(1, 14)
  local blocks = call('ZRANGEBYLEX', BLOCKS, start, '+', 'LIMIT', 0, most_blocks)
  for _, block in ipairs(blocks) do
    for id = math.max(block * 100, after + 1), block * 100 + 99 do
      push(candidates, format('%d', id))
    end
  end

  local found, ids, records = read(candidates, tonumber(max_bytes)), {}, {}
  for index, record in ipairs(found) do
    if record then ids[#ids + 1], records[#records + 1] = candidates[index], record end
  end
  local leased = {}
  for index, id in ipairs(ids) do
    -- What waits in a run is past the furthest id that was ever leased.
    local is_leased = (ordered or tonumber(id) <= furthest) and not call('ZSCORE', DUE, id)
    leased[index] = is_leased and 1 or 0
  end
  local has_more = #found < #candidates or #blocks == most_blocks
  return { ids, records, counts_of(ids), leased, has_more and candidates[#found] }
end

-- One step of the search for the group of a message whose record is damaged. Returns the cursor of
-- the next step, and the group once it is found.
function steps.group_of(id, cursor)
  local page = call('ZSCAN', MEMBERS, cursor, 'MATCH', '*' .. id, 'COUNT', 10000)
  return { page[1], page[2][1] and page[2][1]:sub(1, -17) or false }
end

-- UNLINK frees the memory on another thread.
function steps.purge()
  call('UNLINK', RECORDS, BLOCKS, SIZES, DUE, LEASES, COUNTS, GROUPS, MEMBERS, HOLDS)
end

function steps.delete()
  call('UNLINK', unpack(KEYS))
end

return steps[ARGV[1]](unpack(ARGV, 2))
