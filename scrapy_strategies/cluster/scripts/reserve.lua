-- Reserves the next turn at a download slot, and returns the milliseconds until it comes.
-- ARGV: worker, then in ms the slot's delay and the shortest delay that its jitter allows.
local worker, delay, shortest = ARGV[1], tonumber(ARGV[2]), tonumber(ARGV[3])
local time = redis.call('TIME')
local now = time[1] * 1000 + math.floor(time[2] / 1000)
local last = redis.call('HMGET', KEYS[1], 'worker', 'turn', 'delay')
local turn = now
if last[1] then
  -- After a turn of its own, a worker has already waited for a delay that it drew itself.
  turn = math.max(now, last[2] + (last[1] == worker and shortest or math.max(delay, last[3])))
end
redis.call('HSET', KEYS[1], 'worker', worker, 'turn', turn, 'delay', delay)
redis.call('PEXPIRE', KEYS[1], turn - now + 2 * delay + 1)
return turn - now
