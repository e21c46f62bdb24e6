-- ARGV: 1 if the messages have groups; the deduplication window; the number of records; the
-- records; and for each that has options, its number, delay, group and the place of its
-- deduplication key in KEYS. Returns the ids, or nil if the queue is of the other kind.
if ordered ~= (ARGV[1] == '1') then return false end
local window, count = ARGV[2], tonumber(ARGV[3])

local options = {}
for at = count + 4, #ARGV, 4 do options[tonumber(ARGV[at])] = at end

-- The hint starts afresh whenever the queue has been empty.
if call('EXISTS', RECORDS) == 0 then largest = 1 end
last = tonumber(last)

local results, records, ids, dues, members, offers, claims = {}, {}, {}, {}, {}, {}, {}

-- Consecutive messages that are due now share one member of DUE: their first id and their last.
local run_start
local function end_run(run_end)
  if run_start then push(dues, now_text, run_start .. run_end) end
  run_start = nil
end

for number = 1, count do
  local at, first, key = options[number], nil, nil
  if at and ARGV[at + 3] ~= '0' then
    key = KEYS[tonumber(ARGV[at + 3])]
    first = claims[key] or tonumber(call('GET', key))
  end
  if first and first > tonumber(born) then
    results[number] = first
  else
    last = last + 1
    local id, record, place = format('%d', last), ARGV[number + 3], #ids + 1
    local is_delayed = at and ARGV[at + 1] ~= '0'
    local due = is_delayed and format('%d', now + ARGV[at + 1]) or now_text
    results[number], ids[place] = last, id
    records[2 * place - 1], records[2 * place] = id, record
    if ordered or is_delayed then
      end_run(ids[place - 1])
      push(dues, due, id)
    else
      run_start = run_start or id
    end
    if #record > largest then largest = #record end
    if key then claims[key] = last end
    if ordered then
      push(members, '0', ARGV[at + 2] .. id)
      push(offers, due, ARGV[at + 2])
    end
  end
end
if #ids == 0 then return results end
end_run(ids[#ids])

call('HSET', META, 'last', format('%d', last), 'largest', largest)
apply('HSET', RECORDS, records)
tally(ids, 1)
apply('ZADD', DUE, dues)
for key, id in pairs(claims) do call('SET', key, format('%d', id), 'PX', window) end
if ordered then
  apply('ZADD', MEMBERS, members)
  -- A group that has messages has its offer already, and nobody needs waking for it.
  if call('ZADD', GROUPS, 'NX', unpack(offers)) == 0 then return results end
end
ring()
return results
