-- Writes one batch, all or nothing, and only if the records and keyed states that it read are unchanged.
-- KEYS: the checkpoint, turn, the fraud log, the indexes of recent batches and of waiting records; every record
-- and keyed state that was read; then the keys of each update of the signals' states.
-- ARGV: a JSON plan, the new known frauds, the new values run together; three for each of those updates; then
-- the pages of recent batches. The plan gives each value's size, or 0 to leave its key as it is.
local checkpoint, turn, frauds, index, waiting = KEYS[1], KEYS[2], KEYS[3], KEYS[4], KEYS[5]
local NAMED = 5
local plan = cjson.decode(ARGV[1])

local built = redis.call('HMGET', checkpoint, 'format', 'fingerprint', 'time', 'stamp', 'signals', 'control')
if built[1] ~= plan.format or built[2] ~= plan.fingerprint then return 'lost' end
for field, span in pairs(plan.offsets) do
  if tonumber(redis.call('HGET', checkpoint, field) or -1) < tonumber(span[1]) then return 'lost' end
end

local holder = redis.call('GET', turn)
if holder and holder ~= plan.writer then return 'wait' end

local last_read = NAMED + #plan.sizes

local function read_is_current()
  -- An erasure may have come since.
  if (built[6] or '') ~= plan.control_read then return false end
  if (built[5] or '') ~= plan.signals_read then return false end
  -- A new signal counts the transactions that came before it, so none may come between.
  if plan.signals ~= plan.signals_read then return false end
  local values = {}
  for at = NAMED + 1, last_read, 1000 do
    for _, value in ipairs(redis.call('MGET', unpack(KEYS, at, math.min(at + 999, last_read)))) do
      values[#values + 1] = value or ''
    end
  end
  return redis.sha1hex(table.concat(values, '|')) == plan.digest
end

-- An unchanged stamp means that nobody has written at all, which spares a lone worker every comparison.
local alone = (built[4] or '') == plan.stamp_read
if not (alone or read_is_current()) then
  -- The loser takes the next turn, or a stream of small batches could starve a large one.
  redis.call('SET', turn, plan.writer, 'PX', 2000)
  return 'stale'
end

-- A full Redis refuses only a script's first write, so this one comes first and must be able to fail.
redis.call('HSET', checkpoint, 'stamp', plan.stamp)
if holder then redis.call('DEL', turn) end
local keep, values, from = plan.keep, ARGV[3], 1
for at, size in ipairs(plan.sizes) do
  if size > 0 then redis.call('SET', KEYS[at + NAMED], string.sub(values, from, from + size - 1), 'EX', keep) end
  from = from + size
end

-- Writers never redo a batch over a signal. If the state is still the one that was read, the new one replaces
-- it, and keeps what others have appended since. Else this batch's additions are appended for the next reader.
local key, argument = last_read, 4
for _, update in ipairs(plan.shared) do
  local states, merges, additions = unpack(ARGV, argument, argument + 2)
  local state_from, added_from = 1, 1
  for at, state_end in ipairs(update.ends) do
    local name, state = KEYS[key + at], string.sub(states, state_from, state_end)
    if not alone then
      local version, read, added_end = struct.unpack('<c8I4I4', merges, 16 * at - 15)
      local current = redis.call('GET', name)
      if current and string.sub(current, 1, 8) ~= version then
        state = current .. string.sub(additions, added_from, added_end)
      elseif current and #current > read then
        state = state .. string.sub(current, read + 1)
      end
      added_from = added_end + 1
    end
    redis.call('SET', name, state, 'EX', update.keep)
    state_from = state_end + 1
  end
  key, argument = key + #update.ends, argument + 3
end
if plan.signals ~= plan.signals_read then redis.call('HSET', checkpoint, 'signals', plan.signals) end

local now = redis.call('TIME')[1]
for _, at in ipairs(plan.waiting) do redis.call('ZADD', waiting, now, KEYS[at + NAMED]) end
for _, at in ipairs(plan.arrived) do redis.call('ZREM', waiting, KEYS[at + NAMED]) end
if plan.time ~= '' and tonumber(plan.time) > (tonumber(built[3]) or -math.huge) then
  redis.call('HSET', checkpoint, 'time', plan.time, 'time reached', plan.time_reached)
end
if ARGV[2] ~= '' then
  redis.call('HSET', checkpoint, 'frauds', redis.call('XADD', frauds, '*', 'batch', ARGV[2]))
  redis.call('EXPIRE', frauds, keep)
end
for field, count in pairs(plan.counts) do redis.call('HINCRBY', checkpoint, field, count) end
local scored = redis.call('HGET', checkpoint, 'scored')
for _, batch in ipairs(plan.recent) do
  redis.call('HSET', batch.key, unpack(ARGV, argument, argument + batch.arguments - 1))
  redis.call('EXPIRE', batch.key, keep)
  redis.call('RPUSH', index, string.format('%s %s %s', batch.key, scored, now))
  redis.call('EXPIRE', index, keep)
  argument = argument + batch.arguments
end
for field, span in pairs(plan.offsets) do
  -- After the two offsets may come the field and the value that mark the last message.
  if tonumber(redis.call('HGET', checkpoint, field)) < tonumber(span[2]) then
    redis.call('HSET', checkpoint, field, unpack(span, 2))
  end
end
return 'done'
