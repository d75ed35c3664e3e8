-- Returns the next entries of some inboxes, each as the number of its key, its id and its data.
-- ARGV: the id that was read last for each key, then the number of bytes at which to stop.
local budget, entries = tonumber(ARGV[#KEYS + 1]), {}
for index, inbox in ipairs(KEYS) do
  local last, count = ARGV[index], 8
  while count == 8 and budget > 0 do
    local some = redis.call('XRANGE', inbox, '(' .. last, '+', 'COUNT', count)
    for _, entry in ipairs(some) do
      if budget > 0 then
        last, budget = entry[1], budget - #entry[2][2]
        table.insert(entries, {index, last, entry[2][2]})
      end
    end
    count = #some
  end
end
return entries
