-- Returns a shard's requests by ticket, with '' for one that is large or missing.
-- ARGV: the most bytes that a request may have, then the tickets.
local most, requests = tonumber(ARGV[1]), {}
for index = 2, #ARGV do
  local request = redis.call('HGET', KEYS[1], ARGV[index]) or ''
  requests[index - 1] = #request <= most and request or ''
end
return requests
