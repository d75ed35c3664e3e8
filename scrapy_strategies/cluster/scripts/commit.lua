-- Stores one batch of a shard and sends its messages, if the worker still holds the shard.
-- ARGV: worker, shard, serial number of the batch, the batch in MessagePack ('' if uploaded), round.
local about, owners, serials, figures, notes, mail, upload, requests, inbox, state = unpack(KEYS, 1, 10)
local worker, shard, serial, data = ARGV[1], ARGV[2], tonumber(ARGV[3]), ARGV[4]
local is_private = shard == worker

if redis.call('EXISTS', about) == 0 then return 0 end
if (redis.call('HGET', about, 'round') or '0') ~= ARGV[5] then return 0 end
if not is_private and redis.call('HGET', owners, shard) ~= worker then return 0 end
local stored = tonumber(redis.call('HGET', serials, shard) or 0)
if stored == serial then return 1 end -- the answer to an earlier attempt was lost
if stored ~= serial - 1 and not is_private then return 0 end -- Redis has lost a batch

local function in_chunks(command, key, values)
  for first = 1, #values, 1000 do
    redis.call(command, key, unpack(values, first, math.min(first + 999, #values)))
  end
end

if data == '' then data = table.concat(redis.call('LRANGE', upload, 0, -1)) end
local batch = cmsgpack.unpack(data)

if batch.replaces[1] then
  -- A round begins. If this stops halfway, the shard is still in the old one, and begins it again.
  batch.obsolete = redis.call('LLEN', state)
  redis.call('UNLINK', requests, KEYS[batch.replaces[1]], KEYS[batch.replaces[2]])
end

-- Lua has no rollback, so the order matters: wherever a command fails, no page is lost.
-- First, what does no harm if the pages are fetched again. The batch numbers its other keys.
for _, message in ipairs(batch.messages) do
  redis.call('XADD', KEYS[message[1]], '*', 'messages', message[3])
  redis.call('SADD', mail, message[2])
end
in_chunks('HSET', requests, batch.added)
in_chunks('HSET', notes, batch.notes)
for _, rows in ipairs(batch.rows) do
  in_chunks('HSET', KEYS[rows[1]], rows[2])
  in_chunks('HDEL', KEYS[rows[1]], rows[3])
end
-- Then the frames, which mark pages as done.
for _, stream in ipairs(batch.frames) do in_chunks('RPUSH', KEYS[stream[1]], stream[2]) end
redis.call('HSET', serials, shard, serial)
if batch.figures ~= '' then redis.call('HSET', figures, shard, batch.figures) end
if batch.starts ~= 0 then redis.call('HINCRBY', about, 'starts', batch.starts) end
if batch.downloads ~= 0 then redis.call('HINCRBY', about, 'downloads', batch.downloads) end
if batch.seeds then redis.call('HSET', about, 'seeded', 1) end
-- Last, what is no longer needed.
if batch.obsolete > 0 then redis.call('LTRIM', state, batch.obsolete, -1) end
in_chunks('HDEL', requests, batch.removed)
if batch.read_up_to ~= '' then
  redis.call('XTRIM', inbox, 'MINID', batch.read_up_to)
  if redis.call('XLEN', inbox) == 0 then redis.call('SREM', mail, shard) end
end
if ARGV[4] == '' then redis.call('DEL', upload) end
return 1
