-- Sends an exact number of reviews, so that none is cut off half served, and checks every reply.
-- Arguments: a file whose lines are by turns a review and its verified reply, and the number to send.

local requests, replies, awaited = {}, {}, {}
local total, granted, sent, answered = 0, 0, 0, 0
local NEVER = 3600 * 1000

local function fail(message)
  io.stderr:write(message, "\n")
  os.exit(1)
end

function init(args)
  local next_line = io.lines(args[1])
  for body in next_line do
    table.insert(requests, wrk.format("POST", "/mutate", { ["Content-Type"] = "application/json" }, body))
    table.insert(replies, next_line())
  end
  total = tonumber(args[2])
end

function delay()
  if granted == total then return NEVER end
  granted = granted + 1
  return 0
end

function request()
  if granted == 0 then return requests[1] end -- wrk's own trial call, which it does not send
  if sent == granted then fail("A connection failed, and wrk tried its request again.") end
  local index = sent % #requests + 1
  sent = sent + 1
  awaited[replies[index]] = (awaited[replies[index]] or 0) + 1
  return requests[index]
end

-- wrk does not say which request this answers, but a reply holds its request's uid.
function response(status, _, body)
  if status ~= 200 or (awaited[body] or 0) == 0 then
    fail("Wrong reply, with status " .. status .. ": " .. body:sub(1, 500))
  end
  awaited[body] = awaited[body] - 1
  answered = answered + 1
  if answered == total then os.exit(0) end
end

function done()
  fail("Time ran out before every request was answered.")
end
