-- Stores one batch of a shard and sends its messages, if the worker still holds the shard.
-- ARGV: key prefix, worker, shard, serial number of the batch, the batch in MessagePack.
local prefix, worker, shard, serial = ARGV[1], ARGV[2], ARGV[3], tonumber(ARGV[4])
local is_private = shard == worker

if redis.call('EXISTS', prefix .. 'about') == 0 then return 0 end
if not is_private then
  if redis.call('HGET', prefix .. 'owners', shard) ~= worker then return 0 end
end
local stored = tonumber(redis.call('HGET', prefix .. 'serials', shard) or 0)
if stored == serial then return 1 end -- the answer to an earlier attempt was lost
if stored ~= serial - 1 and not is_private then return 0 end -- Redis has lost a batch

local function in_chunks(command, key, values)
  for first = 1, #values, 1000 do
    redis.call(command, key, unpack(values, first, math.min(first + 999, #values)))
  end
end

local batch = cmsgpack.unpack(ARGV[5])
redis.call('HSET', prefix .. 'serials', shard, serial)
if batch.obsolete > 0 then redis.call('LTRIM', prefix .. 'state:' .. shard, batch.obsolete, -1) end
for stream, frames in pairs(batch.frames) do
  in_chunks('RPUSH', prefix .. stream .. ':' .. shard, frames)
end
in_chunks('HSET', prefix .. 'requests:' .. shard, batch.added)
in_chunks('HDEL', prefix .. 'requests:' .. shard, batch.removed)
in_chunks('HSET', prefix .. 'notes', batch.notes)
for target, messages in pairs(batch.messages) do
  redis.call('XADD', prefix .. 'inbox:' .. target, '*', 'messages', messages)
  redis.call('SADD', prefix .. 'mail', target)
end
if batch.read_up_to ~= '' then
  local inbox = prefix .. 'inbox:' .. shard
  redis.call('XTRIM', inbox, 'MINID', batch.read_up_to)
  if redis.call('XLEN', inbox) == 0 then redis.call('SREM', prefix .. 'mail', shard) end
end
if batch.starts ~= 0 then redis.call('HINCRBY', prefix .. 'about', 'starts', batch.starts) end
if batch.figures ~= '' then redis.call('HSET', prefix .. 'figures', shard, batch.figures) end
if batch.seeds then redis.call('HSET', prefix .. 'about', 'seeded', 1) end
return 1
