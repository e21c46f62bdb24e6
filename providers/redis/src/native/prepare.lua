-- Comes before any change to a queue. Returns an error, if there is one.
local function prepare()
  if is_old then return redis.error_reply('OLDER layout version 1') end
  if latest <= now then return end

  -- A message without a delay is due from the time of its sending. The server's clock has gone back
  -- since, so whatever was due at the latest send is made due now, before a new delay joins it.
  local from, to = '(' .. now_text, format('%d', latest)
  pass_memory_limit(DUE)
  repeat
    local members, dues = call('ZRANGEBYSCORE', DUE, from, to, 'LIMIT', 0, 1000), {}
    for _, member in ipairs(members) do push(dues, now_text, member) end
    apply('ZADD', DUE, dues)
  until #members == 0
  if ordered then offer_again(call('ZRANGEBYSCORE', GROUPS, from, to)) end
  call('HSET', META, 'latest', now_text)
  ring()
end

