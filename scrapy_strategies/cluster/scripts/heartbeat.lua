-- Renews a worker's lease, changes the shards that it holds, and reports on the whole job.
-- ARGV: worker, its state, lease in ms; then as JSON the shards to take, the shards to give up,
-- and the other workers. Their leases are the keys after the first eight.
local about, members, owners, serials, figures, mail, own_lease, own_inbox = unpack(KEYS, 1, 8)
local worker, state = ARGV[1], ARGV[2]

if redis.call('EXISTS', about) == 0 then return false end

local leases = {[worker] = own_lease}
for index, other in ipairs(cjson.decode(ARGV[6])) do leases[other] = KEYS[8 + index] end
local listed = redis.call('SMEMBERS', members)
for _, other in ipairs(listed) do
  -- A script may use only the keys that it is given, so the caller has to try again.
  if not leases[other] then return {listed} end
end

local had_lease = redis.call('SET', own_lease, state, 'PX', ARGV[3], 'GET')
if not had_lease and redis.call('SADD', members, worker) == 1 then table.insert(listed, worker) end
if state == 'gone' then redis.call('DEL', own_lease) end

local workers, alive = {}, {}
for _, other in ipairs(listed) do
  local other_state = redis.call('GET', leases[other])
  if other_state then
    alive[other] = true
    table.insert(workers, other)
    table.insert(workers, other_state)
  else
    redis.call('SREM', members, other)
    if other == worker then
      redis.call('DEL', own_inbox)
      redis.call('SREM', mail, other)
      redis.call('HDEL', serials, other)
    end
  end
end

for _, shard in ipairs(cjson.decode(ARGV[5])) do
  if redis.call('HGET', owners, shard) == worker then redis.call('HDEL', owners, shard) end
end
-- A worker whose lease had run out chose these from a view of the job that is out of date.
for _, shard in ipairs(cjson.decode(ARGV[4])) do
  if had_lease and not alive[redis.call('HGET', owners, shard) or ''] then
    redis.call('HSET', owners, shard, worker)
  end
end

return {
  had_lease and 1 or 0,
  workers,
  redis.call('HGETALL', owners),
  redis.call('HGETALL', serials),
  redis.call('HGETALL', figures),
  redis.call('HGETALL', about),
  redis.call('SMEMBERS', mail),
}
