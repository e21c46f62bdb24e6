-- A receive from an ordered queue.

-- The members, among these of the groups, whose messages are not due.
local function delayed_in(rows, groups)
  local members, ids, delayed = {}, {}, {}
  for index, row in ipairs(rows) do
    local length = #groups[index] + 16
    for place = 1, #row do
      if #row[place] == length then
        push(members, row[place])
        push(ids, row[place]:sub(-16))
      end
    end
  end
  for index, due in ipairs(#ids > 0 and call('ZMSCORE', DUE, unpack(ids)) or {}) do
    if (tonumber(due) or 0) > now then delayed[members[index]] = true end
  end
  return delayed
end

-- The oldest message of each group, and then their followers in turn, each up to the first that
-- is not due. Returns the members, and the group of each.
local function choose_from(groups)
  local members, owners, count, depth = {}, {}, 0, 0
  while #groups > 0 and count < max and depth < max_per_group do
    local share = math.min(math.ceil((max - count) / #groups), max_per_group - depth)
    local rows, offset, limit = {}, format('%d', depth), format('%d', share)
    for index, group in ipairs(groups) do
      local from, to = '[' .. group, '(' .. group .. '~'
      rows[index] = call('ZRANGEBYLEX', MEMBERS, from, to, 'LIMIT', offset, limit)
    end

    local delayed, going_on = delayed_in(rows, groups), {}
    for round = 1, share do
      for index = 1, #rows do
        local member = rows[index][round]
        if member and delayed[member] then
          rows[index] = {}
        elseif member and count < max then
          count = count + 1
          members[count], owners[count] = member, groups[index]
          if round == share then push(going_on, groups[index]) end
        end
      end
    end
    groups, depth = going_on, depth + share
  end
  return members, owners
end

-- Returns members, and for those that are not inline their records and their counts.
local function take_from_groups()
  local groups = reached(GROUPS, math.min(max, max_groups))
  if #groups == 0 then return end
  pass_memory_limit(DUE)
  take_back_groups(groups)
  local members, owners = choose_from(groups)
  if #members == 0 then
    offer_again(groups)
    return
  end

  local ids = {}
  for index = 1, #members do
    if #members[index] == #owners[index] + 16 then push(ids, members[index]:sub(-16)) end
  end
  local records, missing = read(ids, max_bytes), {}
  local names, sizes, runs, count, loose, bytes = {}, {}, {}, 0, 0, 0
  while count < #members and bytes < max_bytes do
    count = count + 1
    local group = owners[count]
    local length = #members[count] - #group - 16
    if length > 0 then
      bytes = bytes + length - TIME_BYTES
    else
      loose = loose + 1
      bytes = bytes + #(records[loose] or '')
      if not records[loose] then
        push(missing, ids[loose])
        call('ZREM', MEMBERS, members[count])
      end
    end
    local run = runs[group] or #names + 1
    runs[group], names[run], sizes[run] = run, group, (sizes[run] or 0) + 1
  end
  if #missing > 0 then
    offer_again(groups)
    return report_missing(missing)
  end
  keep_first(members, count)
  keep_first(ids, loose)
  keep_first(records, loose)

  -- A group in a share has no time of its own: it is offered again when its run ends.
  local offers = {}
  for run, group in ipairs(names) do offers[2 * run - 1], offers[2 * run] = 'inf', group end
  apply('ZADD', GROUPS, offers)
  apply('ZREM', DUE, ids)
  add_share(count, sizes, names, sizes)
  return { members, records, counts_of(ids) }
end

