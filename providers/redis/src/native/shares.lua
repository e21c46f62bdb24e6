-- A share is the lease that the messages of one receive have together. It is made of runs: what it
-- has of one group, or else a pack or a single message. SHARES has under its token how many
-- messages it still has, and for each run which are left:
--   of a group    how many, since they are acknowledged in order;
--   otherwise     a bit for each.
-- What the runs are never changes, and is under the token with this ending.
local RUNS = ':runs'

-- Those of these shares that exist, at the places of their tokens.
local function load_shares(tokens)
  local shares = {}
  for index, state in ipairs(#tokens > 0 and call('HMGET', SHARES, unpack(tokens)) or {}) do
    if state then
      local count, left = cmsgpack.unpack(state)
      shares[index] = { token = tokens[index], count = count, loaded = count, left = left }
    end
  end
  return shares
end

-- Adds each run's name, which is its group if it has one, and for a group the run's size.
local function with_runs(share)
  if not share.names then
    local runs = call('HGET', SHARES, share.token .. RUNS)
    share.names, share.sizes = cmsgpack.unpack(runs)
    share.deadline = tonumber(call('ZSCORE', DEADLINES, share.token)) or 0
  end
  return share
end

-- The runs that have not ended, by their names. No other index has them.
local function all_runs()
  local runs = {}
  for _, token in ipairs(call('ZRANGE', DEADLINES, 0, -1)) do
    local share = load_shares({ token })[1]
    for run, left in ipairs(share and share.left or {}) do
      if left > 0 then runs[with_runs(share).names[run]] = { share = share, run = run } end
    end
  end
  return runs
end

-- The bit of each place in a pack, from 0.
local BITS = { [0] = 1 }
for place = 1, ordered and 0 or PACK_SIZE do BITS[place] = 2 * BITS[place - 1] end

