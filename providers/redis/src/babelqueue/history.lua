-- Which counts in deliveries.lua are a message's, and what becomes of them.
--
-- In Laravel's layout an envelope's `attempts` rises with every reservation, and other SDKs encode
-- it anew. So it is named by its id and that number. A reservation files its counts at once under
-- the raised number, which shows that rise to be no failure, whoever finds it expired.
--
-- Any other message is named by a digest: of its handle while it is reserved, else of its body.

-- How many retries in a row by other SDKs an envelope's counts outlast.
local MOST_RETRIES = 25

local function envelope_name(id, attempts)
  -- Formatting a number costs more than the rest of a first delivery's counts.
  return (attempts == 0 and '0:' or attempts == 1 and '1:' or format('%d:', attempts)) .. id
end

local function reserved_name(handle, id, attempts)
  return id and envelope_name(id, attempts + 1) or 'reserved:' .. redis.sha1hex(handle)
end

local function waiting_name(body, id, attempts)
  return id and envelope_name(id, attempts) or 'waiting:' .. redis.sha1hex(body)
end

-- The counts of an envelope that has none under its name. Each rise since its last is a retry.
local function inferred(id, attempts)
  if attempts == 0 then return '0 0 0' end
  for retries = 1, math.min(attempts, MOST_RETRIES) do
    local failures = (look_at(envelope_name(id, attempts - retries)) or ''):match(' (%d+) ')
    if failures then return format('0 %d 0', failures + retries) end
  end
  return format('0 %d 0', attempts)
end

local function with_one_more_delivery(counts)
  local deliveries, rest = (counts or '0'):match('^(%d+)(.*)')
  return format('%d', deliveries + 1) .. rest
end

local function count_expiry(handle, body)
  local id, attempts = layout.identify(body)
  if not id then
    put_counts(waiting_name(body), with_one_more_delivery(take_counts(reserved_name(handle))))
  elseif attempts > 0 and not look_at(envelope_name(id, attempts)) then
    -- Another SDK had reserved it.
    local counts = take_counts(envelope_name(id, attempts - 1)) or inferred(id, attempts - 1)
    put_counts(envelope_name(id, attempts), counts)
  end
end

-- Moves the counts of messages that have just been reserved, and returns them.
local function count_reservations(bodies, handles, ids, attempts)
  local counts, names, count, is_any_counted = {}, {}, #bodies, may_have_counts()
  for index = 1, count do
    local id = ids[index]
    local is_named = id or is_any_counted
    names[index] = is_named and waiting_name(bodies[index], id, attempts[index]) or ''
    names[count + index] = is_named and reserved_name(handles[index], id, attempts[index]) or ''
  end
  preload(names)
  for index = 1, count do
    local id = ids[index]
    counts[index] = take_counts(names[index]) or id and inferred(id, attempts[index]) or false
    -- A handle can come again, after another SDK has ended its last reservation.
    if not id then take_counts(names[count + index]) end
  end
  for index = 1, count do
    if counts[index] then put_counts(names[count + index], counts[index]) end
  end
  return counts
end

-- In Laravel's layout a body that is no envelope has the same handle in every delivery. Its count
-- of deliveries shows whether a reservation has expired and been made again.
local function is_superseded(name, own)
  local counts = look_at(name)
  return counts and counts:match('^%d+') ~= own:match('^%d+')
end

-- The counts of a message that a peek has found. Its deliveries include one that is going on.
local function counts_in_peek(member, is_reserved)
  if not (has_counts or is_reserved) then return false end
  local body = layout.body_of(member)
  local id, attempts = layout.identify(body)
  if id then return look_at(envelope_name(id, attempts)) or inferred(id, attempts) end
  if not is_reserved then return look_at(waiting_name(body)) or false end
  local handle = has_counts and layout.handle_of(member)
  return with_one_more_delivery(handle and look_at(reserved_name(handle)))
end

