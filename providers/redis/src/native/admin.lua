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

-- Returns the ids, records and deliveries of a page, and whether more may follow.
function steps.peek(after, max, max_bytes)
  local ids = call('ZRANGEBYLEX', IDS, '(' .. after, '+', 'LIMIT', 0, max)
  if #ids == 0 then return { {}, {}, {}, 0 } end
  local records, counts = read(ids, tonumber(max_bytes)), counts_of(ids)
  local dues, deliveries = call('ZMSCORE', DUE, unpack(ids)), {}
  for index = 1, #records do
    deliveries[index] = (tonumber(counts[index]) or 0) + (dues[index] and 0 or 1)
  end
  local has_more = #records < #ids or #ids == tonumber(max)
  return { { unpack(ids, 1, #records) }, records, deliveries, has_more and 1 or 0 }
end

-- UNLINK frees the memory on another thread.
function steps.purge()
  call('UNLINK', RECORDS, IDS, DUE, LEASES, COUNTS, GROUPS, MEMBERS, HOLDS)
end

function steps.delete()
  call('UNLINK', unpack(KEYS))
end

return steps[ARGV[1]](unpack(ARGV, 2))
