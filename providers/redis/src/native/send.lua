-- ARGV: a header, and the messages. The header has 1 if they have groups, 1 if they are dead
-- letters, the deduplication window, and the number of each that has a deduplication key. Those
-- keys are the last of KEYS.
-- Returns the first new id, and then the number and the id of each repeat; or nil if the queue is
-- of the other kind.
if ordered ~= (has_groups == 1) then return false end
refusal = prepare()
if refusal then return refusal end

local reply, repeats, claims = { last + 1 }, {}, {}
if has_claims then
  local header = ARGV[1]
  local claim_count = (#header - numbers_at + 1) / 2

  -- Version 1 of the layout left braces in a key, which a hosted service may refuse.
  local function unescaped_claim(key)
    local stem, id = key:match('^([^}]*}:sent)%%(:.*)')
    if not stem then return end
    id = id:gsub('%%%x%x', { ['%25'] = '%', ['%7B'] = '{', ['%7D'] = '}' })
    return tonumber(redis.pcall('GET', stem .. id))
  end

  local born, before = tonumber(call('HGET', META, 'born')), #KEYS - claim_count
  for index, found in ipairs(call('MGET', unpack(KEYS, before + 1))) do
    local key, number = KEYS[before + index], struct.unpack('>H', header, numbers_at + 2 * index - 2)
    local first = claims[key] or tonumber(found) or unescaped_claim(key)
    if first and first > born then
      repeats[number] = true
      push(reply, number, first)
    else
      claims[key] = last + number - (#reply - 1) / 2
    end
  end
  window = format('%d', window)
end

if are_dead_letters == 1 then draw_on_reserve() end
store(2, repeats)
for key, id in pairs(claims) do call('SET', key, format('%d', id), 'PX', window) end
return reply
