-- Stores the cookies that a worker has changed, and returns those that are newer than it has seen.
-- ARGV: the version that it has seen, then the name and the data of each changed cookie.
local about, cookies, versions = unpack(KEYS)
if redis.call('EXISTS', about) == 0 then return {} end

for index = 2, #ARGV, 2 do
  redis.call('HSET', cookies, ARGV[index], ARGV[index + 1])
  redis.call('ZADD', versions, redis.call('HINCRBY', about, 'cookies', 1), ARGV[index])
end

local newer = {}
local names = redis.call('ZRANGEBYSCORE', versions, '(' .. ARGV[1], '+inf', 'WITHSCORES', 'LIMIT', 0, 500)
for index = 1, #names, 2 do
  table.insert(newer, {names[index], redis.call('HGET', cookies, names[index]), names[index + 1]})
end
return newer
