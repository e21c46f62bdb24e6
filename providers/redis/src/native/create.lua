-- Creates a queue unless it exists. ARGV: 1 if it is ordered.
if redis.call('EXISTS', KEYS[1]) == 0 then
  -- Ids count up from this microsecond, so they have 16 digits and outlive a queue of this name.
  local time = redis.call('TIME')
  local born = string.format('%d%06d', time[1], time[2])
  -- A full server refuses a script that starts by adding, and a listener must be able to start.
  redis.call('DEL', KEYS[1])
  redis.call('HSET', KEYS[1], 'version', 2, 'ordered', ARGV[1], 'born', born, 'last', born)
end
