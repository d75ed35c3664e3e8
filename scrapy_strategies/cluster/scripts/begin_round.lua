-- Begins a round, unless another worker just has. Each shard empties itself when it is next loaded.
-- ARGV: the round's number and label. The keys after the first four are deleted.
local about, rounds, notes, figures = unpack(KEYS, 1, 4)
if tonumber(redis.call('HGET', about, 'round') or 0) >= tonumber(ARGV[1]) then return 0 end

for index = 5, #KEYS do redis.call('UNLINK', KEYS[index]) end
for _, name in ipairs(redis.call('HKEYS', notes)) do
  if string.sub(name, 1, 5) == 'feed:' then redis.call('HDEL', notes, name) end
end
for _, shard in ipairs(redis.call('HKEYS', figures)) do
  if not tonumber(shard) then redis.call('HDEL', figures, shard) end
end
for _, name in ipairs(redis.call('HKEYS', about)) do
  if string.sub(name, 1, 8) == 'allowed:' then redis.call('HDEL', about, name) end
end
redis.call('HSET', rounds, ARGV[1], ARGV[2])
redis.call('HDEL', about, 'seeded', 'finished', 'starts', 'downloads', 'earlier_downloads')
redis.call('HSET', about, 'round', ARGV[1])
return 1
