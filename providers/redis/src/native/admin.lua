-- Looks at a queue, or empties it, in either version. ARGV: the step, and its own arguments.
local steps = { peek = peek, group_of = group_of }

function steps.is_ordered()
  return ordered and 1 or 0
end

function steps.count()
  local counters = call('HMGET', META, 'surplus', 'shared')
  local entries = ordered and call('ZCARD', MEMBERS) or call('HLEN', RECORDS)
  local total = entries + (counters[1] or 0) + tail_size()
  local leased = call('ZCOUNT', LEASES, '(' .. now_text, '+inf') + (counters[2] or 0)
  for _, token in ipairs(call('ZRANGEBYSCORE', DEADLINES, '-inf', now_text)) do
    local expired = load_shares({ token })[1]
    leased = leased - (expired and expired.count or 0)
  end
  -- See prepare.lua.
  local delayed = call('ZCOUNT', DUE, format('(%d', math.max(now, latest)), '+inf')
  return { math.max(total - leased - delayed, 0), leased, delayed }
end

-- UNLINK frees the memory on another thread.
function steps.purge()
  call('UNLINK', TAIL, RECORDS, DUE, PACKS, BLOCKS, SIZES, GROUPS, MEMBERS, ROSTERS, HOLDS, LEASES,
    COUNTS, SHARES, DEADLINES)
  call('HDEL', META, 'tail', 'surplus', 'shared')
end

function steps.delete()
  call('UNLINK', unpack(KEYS))
end

return steps[ARGV[1]](unpack(ARGV, 2))
