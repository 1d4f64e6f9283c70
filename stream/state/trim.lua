-- Drops the recent batches that have left the late-identity window. Returns whether more may be due.
-- KEYS: the index, whose entries are "key, transactions scored so far, epoch seconds".
-- ARGV: drop those up to this count, or from before this second.
for _ = 1, 1000 do
  local key, scored, second = string.match(redis.call('LINDEX', KEYS[1], 0) or '', '(%S+) (%d+) (%d+)')
  if not key or (tonumber(scored) > tonumber(ARGV[1]) and tonumber(second) >= tonumber(ARGV[2])) then return 0 end
  redis.call('UNLINK', key)
  redis.call('LPOP', KEYS[1])
end
return 1
