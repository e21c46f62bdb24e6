-- The first half of a settlement: the entries whose messages are in shares.
local ACK, MOVE, EXTEND = ('ame'):byte(1, 3)

-- Returns the names of the packs that are now empty, or nil unless the shares have every message.
local function remove_from_packs(shares, removals)
  local emptied, at = {}, 1
  while at <= #removals do
    local which, run, bits, count, size, first
    which, run, bits, count, size, first, at = struct.unpack('>HHI4BBd', removals, at)
    local share = shares[which]
    local left = share and share.left[run] or 0
    if bit.band(left, bits) ~= bits then return end
    share.left[run], share.count, surplus = left - bits, share.count - count, surplus - count
    if left == bits then push(emptied, pack_name(first, size)) end
  end
  return emptied
end

-- Returns the steps, which are the entries that have more to be done; the ids of the records that
-- can go; and the groups whose runs have ended. Or nil, with nothing written, if a message of
-- `removals` is no longer in its share. entries.rs describes the arguments.
local function settle_shares(joined_tokens, removals, entries)
  local tokens = {}
  for at = 1, #joined_tokens, 16 do push(tokens, joined_tokens:sub(at, at + 15)) end
  local shares, steps, done, groups, records = load_shares(tokens), {}, {}, {}, {}
  local emptied = remove_from_packs(shares, removals)
  if not emptied then return end

  local unpack_entry, band, at, number = struct.unpack, bit.band, 1, 0
  while at <= #entries do
    local action, which, run, place, size, id, length, group_at =
      unpack_entry('>BHHHBdI4', entries, at)
    at, number = group_at + length, number + 1
    local share, is_final = shares[which], action == ACK or action == MOVE
    local left, is_held = share and share.left[run] or 0, false

    if left > 0 and ordered then
      is_held = is_final and place == left
      if is_held then
        share.left[run], surplus = left - 1, surplus - 1
        tally(id, -1)
        if left == 1 then
          local group = entries:sub(group_at, at - 1)
          local to = '(' .. group .. format('%d', id + 1)
          surplus = surplus + call('ZREMRANGEBYLEX', MEMBERS, '[' .. group, to)
          push(groups, group)
        end
      elseif place <= left then
        loosen_run(share, run)
      end
    elseif left > 0 and band(left, BITS[place]) ~= 0 then
      is_held, share.left[run] = true, left - BITS[place]
      if size > 0 then
        surplus = surplus - 1
        if left == BITS[place] then push(emptied, pack_name(id - place, size)) end
      elseif is_final then
        tally(id, -1)
      end
    end

    if is_held then share.count = share.count - 1 end
    if is_held and is_final then
      if size == 0 then done[#done + 1] = format('%d', id) end
    else
      local text, group = format('%d', id), entries:sub(group_at, at - 1)
      local delay, counts, record
      if not is_final then delay, counts, record, at = unpack_entry('>dBc0I4c0', entries, at) end
      -- The client has the record, so the message leaves its pack without that being read.
      if is_held and size > 0 then
        push(records, text, record)
        tally(id, 1)
      end
      steps[#steps + 1] = {
        number = number, action = action, id = text, lease = text .. tokens[which] .. group,
        delay = delay, counts = counts, was_shared = is_held,
      }
    end
  end

  apply('HSET', RECORDS, records)
  drop_packs(emptied)
  save_shares(shares)
  return steps, done, groups
end

