-- A queue that BabelQueue's SDKs share. The script is this file, a layout and steps.lua.
-- ARGV: the time in milliseconds, or nothing for the server's own; the step; its arguments.
local call, format = redis.call, string.format
local MARKER, READY = KEYS[1], KEYS[2]

local now_ms = tonumber(ARGV[1])
if not now_ms then
  local time = call('TIME')
  now_ms = time[1] * 1000 + math.floor(time[2] / 1000)
end
-- The layouts count in whole seconds.
local now = math.floor(now_ms / 1000)

local function reached(key, limit)
  return call('ZRANGEBYSCORE', key, '-inf', now, 'LIMIT', 0, limit)
end

