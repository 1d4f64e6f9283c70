-- Writes one batch, all or nothing, and only if what it was computed from is unchanged.
-- KEYS: the checkpoint, turn, the fraud log, the indexes of recent batches and of waiting records,
-- then every record and family's state that was read.
-- ARGV: a JSON plan, the new known frauds, the new values run together, then the pages of recent batches.
-- The plan gives each value's size, or 0 to leave its key as it is.
local checkpoint, turn, frauds, index, waiting = KEYS[1], KEYS[2], KEYS[3], KEYS[4], KEYS[5]
local NAMED = 5
local plan = cjson.decode(ARGV[1])

local built = redis.call('HMGET', checkpoint, 'format', 'fingerprint', 'time')
if built[1] ~= plan.format or built[2] ~= plan.fingerprint then return 'lost' end
for field, span in pairs(plan.offsets) do
  if tonumber(redis.call('HGET', checkpoint, field) or -1) < tonumber(span[1]) then return 'lost' end
end

local holder = redis.call('GET', turn)
if holder and holder ~= plan.writer then return 'wait' end

-- An unchanged stamp means that nobody has written at all, which spares a lone worker the comparison.
if (redis.call('HGET', checkpoint, 'stamp') or '') ~= plan.stamp_read then
  local values = {}
  for at = NAMED + 1, #KEYS, 1000 do
    for _, value in ipairs(redis.call('MGET', unpack(KEYS, at, math.min(at + 999, #KEYS)))) do
      values[#values + 1] = value or ''
    end
  end
  if redis.sha1hex(table.concat(values, '|')) ~= plan.digest then
    -- The loser takes the next turn, or a stream of small batches could starve a large one.
    redis.call('SET', turn, plan.writer, 'PX', 2000)
    return 'stale'
  end
end

-- A full Redis refuses only a script's first write, so this one comes first and must be able to fail.
redis.call('HSET', checkpoint, 'stamp', plan.stamp)
if holder then redis.call('DEL', turn) end
local keep, values, from = plan.keep, ARGV[3], 1
for at, size in ipairs(plan.sizes) do
  if size > 0 then redis.call('SET', KEYS[at + NAMED], string.sub(values, from, from + size - 1), 'EX', keep) end
  from = from + size
end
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
local scored = redis.call('HINCRBY', checkpoint, 'scored', plan.scored)
redis.call('HINCRBY', checkpoint, 'backfilled', plan.backfilled)
local at = 4
for _, batch in ipairs(plan.recent) do
  redis.call('HSET', batch.key, unpack(ARGV, at, at + batch.arguments - 1))
  redis.call('EXPIRE', batch.key, keep)
  redis.call('RPUSH', index, string.format('%s %.0f %s', batch.key, scored, now))
  redis.call('EXPIRE', index, keep)
  at = at + batch.arguments
end
for field, span in pairs(plan.offsets) do
  -- After the two offsets may come the field and the value that mark the last message.
  if tonumber(redis.call('HGET', checkpoint, field)) < tonumber(span[2]) then
    redis.call('HSET', checkpoint, field, unpack(span, 2))
  end
end
return 'done'
