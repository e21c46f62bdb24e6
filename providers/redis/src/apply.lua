-- One command for many items. Lua's stack and hosted services take only so many at once.
local function apply(command, key, items)
  for first = 1, #items, 3000 do
    redis.call(command, key, unpack(items, first, math.min(first + 2999, #items)))
  end
end

