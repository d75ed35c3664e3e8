-- Renews a worker's lease, changes the shards that it holds, and reports on the whole job.
-- ARGV: key prefix, worker, its state, lease in ms, shards to take, shards to give up (JSON).
local prefix, worker, state = ARGV[1], ARGV[2], ARGV[3]

if redis.call('EXISTS', prefix .. 'about') == 0 then return false end

local had_lease = redis.call('SET', prefix .. 'lease:' .. worker, state, 'PX', ARGV[4], 'GET')
if not had_lease then redis.call('SADD', prefix .. 'workers', worker) end
if state == 'gone' then redis.call('DEL', prefix .. 'lease:' .. worker) end

local workers, alive = {}, {}
for _, other in ipairs(redis.call('SMEMBERS', prefix .. 'workers')) do
  local other_state = redis.call('GET', prefix .. 'lease:' .. other)
  if other_state then
    alive[other] = true
    table.insert(workers, other)
    table.insert(workers, other_state)
  else
    redis.call('SREM', prefix .. 'workers', other)
    if other == worker then
      redis.call('DEL', prefix .. 'inbox:' .. other)
      redis.call('SREM', prefix .. 'mail', other)
      redis.call('HDEL', prefix .. 'serials', other)
    end
  end
end

for _, shard in ipairs(cjson.decode(ARGV[6])) do
  if redis.call('HGET', prefix .. 'owners', shard) == worker then
    redis.call('HDEL', prefix .. 'owners', shard)
  end
end
-- A worker whose lease had run out chose these from a view of the job that is out of date.
for _, shard in ipairs(cjson.decode(ARGV[5])) do
  if had_lease and not alive[redis.call('HGET', prefix .. 'owners', shard) or ''] then
    redis.call('HSET', prefix .. 'owners', shard, worker)
  end
end

return {
  had_lease and 1 or 0,
  workers,
  redis.call('HGETALL', prefix .. 'owners'),
  redis.call('HGETALL', prefix .. 'serials'),
  redis.call('HGETALL', prefix .. 'figures'),
  redis.call('HGETALL', prefix .. 'about'),
  redis.call('SMEMBERS', prefix .. 'mail'),
}
