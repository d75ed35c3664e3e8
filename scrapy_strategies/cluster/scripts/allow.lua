-- Sets how many more downloads a worker may make than it has reported, and returns that number.
-- ARGV: worker, the budget, the least that it must keep, how many it wants.
local about, own = KEYS[1], 'allowed:' .. ARGV[1]
local fields, left = redis.call('HGETALL', about), tonumber(ARGV[2])
if #fields == 0 then return 0 end

for index = 1, #fields, 2 do
  local name, value = fields[index], tonumber(fields[index + 1])
  if name == 'earlier_downloads' then
    left = left + value
  elseif name == 'downloads' or (name ~= own and string.sub(name, 1, 8) == 'allowed:') then
    left = left - value
  end
end
local allowed = math.max(tonumber(ARGV[3]), math.min(tonumber(ARGV[4]), left))
if allowed > 0 then redis.call('HSET', about, own, allowed) else redis.call('HDEL', about, own) end
return allowed
