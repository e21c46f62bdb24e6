-- A member of MEMBERS is a group and an id. The member of a small message without a delay or counts
-- goes on with its time of sending and its record, so that one command reads a run of a group.
local TIME_BYTES = 13

local function is_inline(member, group)
  return #member > #group + 16
end

local function time_in(member, group)
  return math.min(tonumber(member:sub(#group + 17, #group + 16 + TIME_BYTES)) or 0, now)
end

-- Offers each group from when its oldest message is due and its last lease has ended. Returns
-- whether any of them is without a lease. None of them may be in a share.
local function offer_again(groups)
  if #groups == 0 then return false end
  local offers, empty, is_any_free, has_holds = {}, {}, false, call('EXISTS', HOLDS) == 1
  for _, group in ipairs(groups) do
    local from, to = '[' .. group, '(' .. group .. '~'
    local head = call('ZRANGEBYLEX', MEMBERS, from, to, 'LIMIT', '0', '1')[1]
    if head then
      local hold = has_holds and call('ZREVRANGEBYLEX', HOLDS, to, from, 'LIMIT', '0', '1')[1]
      local due = is_inline(head, group) and time_in(head, group)
        or tonumber(call('ZSCORE', DUE, head:sub(-16)))
      local free_at = hold and tonumber(hold:sub(-47, -33))
      push(offers, format('%d', math.max(due or 0, free_at or 0)), group)
      is_any_free = is_any_free or not hold
    else
      push(empty, group)
    end
  end
  apply('ZREM', GROUPS, empty)
  apply('ZADD', GROUPS, offers)
  return is_any_free
end

