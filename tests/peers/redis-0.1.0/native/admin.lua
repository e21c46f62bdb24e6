-- Looks at a queue, or empties it. ARGV: the step, and its own arguments.
local steps = {}

function steps.is_ordered()
  return ordered and 1 or 0
end

function steps.count()
  local later = '(' .. now_text
  local leased, delayed = call('ZCOUNT', LEASES, later, '+inf'), call('ZCOUNT', DUE, later, '+inf')
  return { math.max(call('HLEN', RECORDS) - leased - delayed, 0), leased, delayed }
end

-- Returns the ids, records and deliveries of a page, and the id after which more may follow.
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
  local counts, deliveries = counts_of(ids), {}
  for index, id in ipairs(ids) do
    -- What waits in a run is past the furthest id that was ever leased.
    local is_leased = (ordered or tonumber(id) <= furthest) and not call('ZSCORE', DUE, id)
    deliveries[index] = (tonumber(counts[index]) or 0) + (is_leased and 1 or 0)
  end
  local has_more = #found < #candidates or #blocks == most_blocks
  return { ids, records, deliveries, has_more and candidates[#found] }
end

-- UNLINK frees the memory on another thread.
function steps.purge()
  call('UNLINK', RECORDS, BLOCKS, SIZES, DUE, LEASES, COUNTS, GROUPS, MEMBERS, HOLDS)
end

function steps.delete()
  call('UNLINK', unpack(KEYS))
end

return steps[ARGV[1]](unpack(ARGV, 2))
