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

local function is_finite(decoded)
  for _, value in next, decoded do
    local kind = type(value)
    if kind == 'number' and value - value ~= 0 or kind == 'table' and not is_finite(value) then
      return false
    end
  end
  return true
end

-- Fails unless the other SDKs would raise this body's `attempts`. Returns it decoded, and a text
-- in which everything is where it is in the body.
local function decode(json)
  -- cjson refuses half a surrogate pair, which JSON allows. It reads other escapes of that length.
  local readable = json:find('\\u', 1, true) and json:gsub('\\u[dD]', '\\u1') or json
  local envelope = cjson.decode(readable)
  -- What the other SDKs cannot encode again, such as 1e400, is poison to them.
  assert(is_finite(envelope))
  -- In a body that names no job, `attempts` is the application's own.
  assert((envelope.job or envelope.urn) and type(envelope.attempts) == 'number')
  return envelope, readable
end

-- An envelope's id and `attempts`, or nothing if it lacks an id or that number is no count.
local function identity(envelope)
  local id, attempts = type(envelope.meta) == 'table' and envelope.meta.id, envelope.attempts
  local is_count = attempts >= 0 and attempts < 2 ^ 31 and attempts % 1 == 0
  if is_count and type(id) == 'string' and id ~= '' then return id, attempts end
end

local function raise(json)
  local envelope, readable = decode(json)
  local from, to = find_attempts(readable)
  local number = envelope.attempts == 0 and '1' or format('%.17g', envelope.attempts + 1)
  return json:sub(1, from - 1) .. number .. json:sub(to), identity(envelope)
end

-- The body with one more attempt, and its identity before that; or the body as it is. It never fails.
local function counted(body)
  local is_raised, raised, id, attempts = pcall(raise, body)
  if not is_raised then return body end
  return raised, id, attempts
end

