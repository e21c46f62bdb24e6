-- Raises an envelope's `attempts` in place. Decoding and encoding it would change its data.

local function string_end(json, start)
  local at = json:find('["\\]', start + 1)
  while json:byte(at) == 92 do at = json:find('["\\]', at + 2) end
  return at
end

-- Where the number of the last top-level `attempts` starts, and what follows it, in valid JSON.
local function find_attempts(json)
  local offset = math.max(#json - 32, 1)
  local from, to = json:match('[,{]"attempts":()%d+()}$', offset)
  if from then return from, to end

  local depth, at = 0, json:find('[%[%]{}"]')
  while at do
    local mark = json:sub(at, at)
    if mark == '"' then
      local start = at
      at = string_end(json, start)
      if depth == 1 then
        local first, after = json:match('^%s*:%s*()[-+.%w]+()', at + 1)
        if first and cjson.decode(json:sub(start, at)) == 'attempts' then
          from, to = first, after
        end
      end
    else
      depth = depth + ((mark == '{' or mark == '[') and 1 or -1)
    end
    at = json:find('[%[%]{}"]', at + 1)
  end
  return from, to
end

local function raise(json)
  local envelope = cjson.decode(json)
  -- What the other SDKs cannot encode again, such as 1e400, is poison to them.
  cjson.encode(envelope)
  assert(type(envelope.attempts) == 'number')
  local attempts, from, to = envelope.attempts + 1, find_attempts(json)
  return json:sub(1, from - 1) .. format('%.17g', attempts) .. json:sub(to), attempts
end

-- The body with one more attempt, and their number; or the body as it is, and 0. It never fails.
local function counted(body)
  local is_raised, raised, attempts = pcall(raise, body)
  if not is_raised then return body, 0 end
  return raised, attempts >= 1 and attempts < 2 ^ 31 and attempts or 0
end

