-- Drops identities and labels whose transaction has not come. Returns how many records it dropped.
-- KEYS: the checkpoint, the index of waiting records, then the records. ARGV: a new stamp.
local dropped = 0
for at = 3, #KEYS do
  -- One whose transaction has come meanwhile is no longer in the index.
  if redis.call('ZREM', KEYS[2], KEYS[at]) == 1 then dropped = dropped + redis.call('UNLINK', KEYS[at]) end
end
redis.call('HSET', KEYS[1], 'stamp', ARGV[1])
return dropped
