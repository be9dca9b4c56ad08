-- The shared store's operations. Each runs whole on the server, in one round trip, however long its chain.
--
--   thinkrelay:response:OWNER:ID   a hash with a record's version, previous id and parts
--   thinkrelay:expiries:OWNER      the owner's ids, ordered by when they expire
--   thinkrelay:sizes:OWNER         their sizes, which must outlast a record that the server has expired
--   thinkrelay:held                the bytes that each owner holds, and under TOTAL their sum
--
-- An owner comes with its aliases after it, divided by spaces.
-- A reply is 'ok' and the values, or the name of a problem and the id that has it.

local VERSION, HELD, TOTAL = '1', 'thinkrelay:held', '*'
local SWEPT_AT_ONCE, PIECE_BYTES = 32, 256 * 1024

local operation, age, most_bytes = ARGV[1], ARGV[3], tonumber(ARGV[4])
local owner, aliases = string.match(ARGV[2], '(%S+)(.*)')
local clock = redis.call('TIME')
local now = clock[1] * 1000000 + clock[2]
local expiry = string.format('%.0f', now + age * 1000)

local function record(holder, id) return 'thinkrelay:response:' .. holder .. ':' .. id end
local function expiries(holder) return 'thinkrelay:expiries:' .. holder end
local function sizes(holder) return 'thinkrelay:sizes:' .. holder end

local function count(holder, bytes)
  redis.call('ZINCRBY', HELD, bytes, TOTAL)
  if tonumber(redis.call('ZINCRBY', HELD, bytes, holder)) <= 0 then redis.call('ZREM', HELD, holder) end
end

local function add_to_count(id, size)
  redis.call('ZADD', expiries(owner), expiry, id)
  -- A write is sent again if its connection broke, and must count once.
  if redis.call('HSETNX', sizes(owner), id, size) == 1 then count(owner, size) end
end

local function drop(holder, id)
  local existed = redis.call('UNLINK', record(holder, id)) == 1
  local size = redis.call('HGET', sizes(holder), id)
  redis.call('ZREM', expiries(holder), id)
  if size then
    redis.call('HDEL', sizes(holder), id)
    count(holder, -size)
  end
  return existed
end

-- The server expires records by itself, and this takes them out of the count. A full server may also evict
-- part of the bookkeeping. The holder's count then starts again, and the records so far are left to expire.
local function sweep(holder)
  local until_now = string.format('%.0f', now)
  for _, id in ipairs(redis.call('ZRANGEBYSCORE', expiries(holder), 0, until_now, 'LIMIT', 0, SWEPT_AT_ONCE)) do
    drop(holder, id)
  end
  local ids, bytes = redis.call('ZCARD', expiries(holder)), redis.call('ZSCORE', HELD, holder)
  if ids == 0 or not bytes or ids ~= redis.call('HLEN', sizes(holder)) then
    if bytes then count(holder, -bytes) end
    redis.call('UNLINK', expiries(holder), sizes(holder))
  end
end

local function make_room()
  while tonumber(redis.call('ZSCORE', HELD, TOTAL) or 0) > most_bytes do
    local top = redis.call('ZREVRANGE', HELD, 0, 1)
    local largest = top[1] == TOTAL and top[2] or top[1]
    if largest == TOTAL then return redis.call('UNLINK', HELD) end
    local oldest = redis.call('ZRANGE', expiries(largest), 0, 0)[1]
    if oldest then drop(largest, oldest) else sweep(largest) end
  end
end

-- Moves a record to the owner if one of its aliases holds it, and returns whether one did.
local function take_from_alias(id)
  for alias in string.gmatch(aliases, '%S+') do
    if redis.call('EXISTS', record(alias, id)) == 1 then
      local size = redis.call('HGET', sizes(alias), id)
      redis.call('RENAME', record(alias, id), record(owner, id))
      drop(alias, id)
      if size then add_to_count(id, size) end
      return true
    end
  end
end

-- Renews a record, or returns the reply that says why it cannot be read.
local function use(id)
  local version = redis.call('HGET', record(owner, id), 'version')
  if not version and take_from_alias(id) then version = redis.call('HGET', record(owner, id), 'version') end
  if version ~= VERSION then return {version and 'version' or 'missing', id} end
  redis.call('PEXPIRE', record(owner, id), age)
  redis.call('ZADD', expiries(owner), 'XX', expiry, id)
end

-- A large value goes as a list of pieces, since the router's client copies each value on its event loop.
local function in_pieces(value)
  if #value <= PIECE_BYTES then return value end
  local pieces = {}
  for first = 1, #value, PIECE_BYTES do table.insert(pieces, string.sub(value, first, first + PIECE_BYTES - 1)) end
  return pieces
end

local operations = {}

function operations.put()
  local id, size = ARGV[5], ARGV[6]
  redis.call('HSET', record(owner, id), 'version', VERSION,
    'previous', ARGV[7], 'input', ARGV[8], 'output', ARGV[9], 'rest', ARGV[10])
  redis.call('PEXPIRE', record(owner, id), age)
  sweep(owner)
  add_to_count(id, size)
  -- An owner that no longer writes is swept by the others.
  local other = redis.call('ZRANDMEMBER', HELD)
  if other and other ~= TOTAL and other ~= owner then sweep(other) end
  make_room()
  return redis.call('EXISTS', record(owner, id)) == 1 and {'ok'} or {'missing', id}
end

function operations.parts()
  local reply = {'ok'}
  for id, part in string.gmatch(ARGV[5], '(%S+) (%S+)') do
    local problem = use(id)
    if problem then return problem end
    most_bytes = most_bytes - redis.call('HSTRLEN', record(owner, id), part)
    if most_bytes < 0 then return {'large', id} end
    table.insert(reply, in_pieces(redis.call('HGET', record(owner, id), part)))
  end
  return reply
end

function operations.chain()
  local reply, id, record_bytes = {'ok'}, ARGV[5], ARGV[6]
  while id ~= '' do
    local problem = use(id)
    if problem then return problem end
    local previous, input, output = unpack(redis.call('HMGET', record(owner, id), 'previous', 'input', 'output'))
    most_bytes = most_bytes - #input - #output - record_bytes
    if most_bytes < 0 then return {'large', id} end
    table.insert(reply, id)
    table.insert(reply, in_pieces(input))
    table.insert(reply, in_pieces(output))
    id = previous
  end
  return reply
end

function operations.delete()
  sweep(owner)
  take_from_alias(ARGV[5])
  return drop(owner, ARGV[5]) and {'ok'} or {'missing', ARGV[5]}
end

local reply = operations[operation]()
for _, key in ipairs({HELD, expiries(owner), sizes(owner)}) do
  if redis.call('PTTL', key) < tonumber(age) then redis.call('PEXPIRE', key, age) end
end
return reply
